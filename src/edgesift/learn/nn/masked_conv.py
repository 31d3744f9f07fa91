"""Partial-area convolution: each input map adds to each output map only at some positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def partial_convolution(padded: Tensor, weights: Tensor, bias: Tensor | None, areas: Tensor) -> Tensor:
    """`areas` is (outputs, inputs, rows, columns). Each position has weights of its own, the masked ones."""
    outputs, _, rows, columns = areas.shape
    # With the images last, a patch is copied in long runs.
    pixels = padded.permute(2, 3, 1, 0).contiguous()
    across = torch.stack([pixels[:, x : x + columns] for x in range(weights.shape[3])], 2)
    down = torch.stack([across[y : y + rows] for y in range(weights.shape[2])], 2)
    patches = down.view(rows * columns, -1, len(padded))
    masked = weights.permute(0, 2, 3, 1) * areas.permute(2, 3, 0, 1)[:, :, :, None, None]
    sums = masked.reshape(rows * columns, outputs, -1).bmm(patches).view(rows, columns, outputs, -1)
    sums = sums.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return sums if bias is None else sums + bias[:, None, None]


class PartialConv2d(nn.Conv2d):
    """A convolution's own weights, with areas for outputs of one size. All are whole at first."""

    def __init__(self, conv: nn.Conv2d, size: tuple[int, int]) -> None:
        rows, columns = conv.kernel_size
        super().__init__(conv.in_channels, conv.out_channels, (rows, columns), device="meta")
        self.weight, self.bias, self.padding = conv.weight, conv.bias, conv.padding
        self._reversed_padding_repeated_twice = conv._reversed_padding_repeated_twice
        self.areas = nn.Buffer(conv.weight.new_ones(*conv.weight.shape[:2], *size, dtype=torch.bool))

    def forward(self, input: Tensor) -> Tensor:
        if self.areas.all():
            return super().forward(input)
        return partial_convolution(self._padded(input), self.weight, self.bias, self.areas)

    def responses(self, values: Tensor) -> Tensor:
        """The mean size of what each input map would add to each output map, at each position."""
        pairs = (
            functional.conv2d(each, kernels).abs().mean(0)
            for each, kernels in zip(
                torch.split(self._padded(values), 1, 1), torch.split(self.weight, 1, 1), strict=True
            )
        )
        return torch.stack(list(pairs), 1)

    def _padded(self, values: Tensor) -> Tensor:
        return functional.pad(values, self._reversed_padding_repeated_twice)
