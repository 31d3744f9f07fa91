import pytest
import torch
from torch import nn

from edgesift.learn.engine import winograd_conv


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4, 4), (6, 8), (9, 5), (16, 16), (17, 32), (60, 60)])
def test_values_and_gradients_are_those_of_a_convolution(size, padding):
    torch.manual_seed(0)
    images, weights = (
        torch.randn(3, 5, *(side + 2 - 2 * padding for side in size), requires_grad=True),
        torch.randn(7, 5, 3, 3, requires_grad=True),
    )
    upstream = torch.randn(3, 7, *size)
    got, expected = (
        (sums, *torch.autograd.grad(sums, (images, weights), upstream))
        for sums in (
            winograd_conv.convolve(images, weights, padding),
            torch.conv2d(images, weights, padding=padding),
        )
    )
    for ours, theirs in zip(got, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0.004 * theirs.std().item())


@pytest.mark.parametrize(
    ("settings", "count", "taken"),
    [
        ({}, 64, True),
        ({"bias": False}, 64, True),
        ({}, 1, False),
        ({"stride": 2}, 64, False),
        ({"groups": 2}, 64, False),
        ({"dilation": 2}, 64, False),
        ({"padding": 0}, 64, True),
        ({"padding": 2}, 64, False),
        ({"padding_mode": "reflect"}, 64, True),
        ({"kernel_size": 5}, 64, False),
    ],
)
def test_only_the_layers_that_it_suits_are_taken_over(monkeypatch, settings, count, taken):
    layer = nn.Conv2d(**{"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1} | settings)
    images, calls, convolve = torch.randn(count, 64, 8, 8), [], winograd_conv.convolve
    monkeypatch.setattr(winograd_conv, "convolve", lambda *inputs: calls.append(1) or convolve(*inputs))
    with winograd_conv.WinogradConvolutions():
        got = layer(images)
    assert bool(calls) == taken
    torch.testing.assert_close(got, layer(images), rtol=0, atol=0.005)
