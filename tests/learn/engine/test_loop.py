import copy
import math
import time

import pytest
import torch
from torch import nn

from edgesift import EdgesiftError
from edgesift.learn import (
    Batches,
    Callback,
    Checkpoint,
    CrossEntropy,
    Epochs,
    Exit,
    Resume,
    Seconds,
    WithExits,
    exit_heads,
    fit,
    small_network,
)
from edgesift.learn.engine import checkpoint
from edgesift.learn.engine.cpu_tuning import has_native_bf16
from edgesift.learn.engine.optimizers import orthogonalised
from tests.learn.made_up import stripes

IMAGES = stripes([33, 32, 32])
CPU = torch.device("cpu")


def batches():
    return Batches(IMAGES, 16, shift=0.1, mirror=True, device=CPU)


def network():
    torch.manual_seed(0)
    return small_network((12, 12, 3), 3, 64)


def inputs():
    return batches().inputs(IMAGES.pixels(slice(None)))


def accuracy(logits):
    return (logits.argmax(1).numpy() == IMAGES.labels).mean()


def same_state(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


class Interrupt(Callback):
    def after_backward(self, run):
        if run.step == 7:
            raise KeyboardInterrupt


def test_exits_learn_while_the_last_logits_stay_the_same():
    student = network()
    assert fit(student, batches(), CrossEntropy(), Epochs(4)).step == 4 * 6
    before, logits = copy.deepcopy(student), student(inputs())
    heads = exit_heads(student, (12, 12, 3), 3, [0.2, 0.55])
    for position, head in heads:
        fit(Exit(student[:position], head), batches(), CrossEntropy(), Epochs(4))
    outputs = WithExits(student, heads)(inputs())
    assert len(outputs) == 3
    assert same_state(student, before)
    assert torch.equal(outputs[-1], logits)
    assert min(map(accuracy, outputs)) > 0.9


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint, "_LARGEST_SHARE_OF_TIME", math.inf)

    def trained(*callbacks):
        module = nn.Sequential(nn.Dropout(0.2), network())
        fit(module, batches(), CrossEntropy(), Epochs(2), callbacks)
        return module

    with pytest.raises(KeyboardInterrupt):
        trained(Resume(Checkpoint(tmp_path / "saved"), "only"), Interrupt())
    saved = Checkpoint(tmp_path / "saved")
    assert saved.progress("only") == 7 / 12
    assert same_state(trained(Resume(saved, "only")), trained())


def test_the_clock_drives_the_learning_rate(monkeypatch):
    now, rates = [0.0], []

    class Tick(Callback):
        def after_backward(self, run):
            now[0] += 1

        def after_step(self, run):
            rates.append(run.optimizers[0].param_groups[0]["lr"])

    module = network()
    optimizer = torch.optim.SGD(module.parameters(), 0.008)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    fit(module, batches(), CrossEntropy(), Seconds(10), [Tick()], [optimizer])
    assert rates == pytest.approx([step / 1000 for step in (8, 8, 8, 7, 6, 5, 4, 3, 2, 1)])


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(EdgesiftError, match="loss became nan"):
        fit(network(), batches(), lambda logits, batch: logits.sum() * math.nan, Epochs(1))


@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[:-30], lambda content: b"hi"]
)
def test_a_damaged_checkpoint_is_named(tmp_path, damage):
    path = tmp_path / "saved"
    Checkpoint(path).save()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(EdgesiftError, match="cannot read the checkpoint"):
        Checkpoint(path)


def test_a_checkpoint_may_hold_only_plain_values(tmp_path):
    torch.save({"plan": Epochs(1)}, tmp_path / "saved")
    with pytest.raises(EdgesiftError, match="cannot read the checkpoint"):
        Checkpoint(tmp_path / "saved")


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_evens_out_singular_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = (left.T @ orthogonalised(left * torch.logspace(0, -1.3, 8) @ right) @ right.T).diagonal()
    assert 0.6 < values.min() <= values.max() < 1.3


def test_bf16_needs_its_own_instructions():
    assert not has_native_bf16("flags : avx2 avx512f avx512bw avx512vl avx512_vnni")
    assert has_native_bf16("flags : avx512f avx512_bf16")
    assert has_native_bf16("flags : amx_bf16 amx_tile")
