"""Two processes under torchrun, on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from edgesift.learn import Checkpoint
from edgesift.model import load_model
from tests.learn.made_up import stripes, write_folders

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--nnodes", "1"]
TORCHRUN += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
ROOT = Path(__file__).parents[3]
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": f"{ROOT}:{ROOT / 'src'}"}

SAME_AS_ALONE = """
import torch
from torch import nn
from edgesift.learn import Batches, CrossEntropy, Epochs, PruneChannels, fit, lead_or_help
from edgesift.learn import Chain, GrowAndPrune, small_network, sparse_optimizers
from tests.learn.made_up import stripes

def trained():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 24, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2400, 3))
    optimizers = [torch.optim.SGD(network.parameters(), 0.01)]
    batches = Batches(stripes([30, 30, 30]), size=15)
    fit(network, batches, CrossEntropy(), Epochs(3), [PruneChannels(0.4, multiple=8)], optimizers)
    return torch.cat([each.flatten() for each in network.parameters()])

class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.sizes = nn.Linear(432, 3), []

    def forward(self, images):
        self.sizes.append(len(images))
        return self.dense(images.flatten(1))

def work():
    counting = Counting()
    batches = Batches(stripes([5, 5, 5]), size=15)
    fit(counting, batches, lambda logits, batch: logits.sum(), Epochs(1))
    fit(counting, batches, CrossEntropy(), Epochs(1), distributed=False)
    counting.register_forward_hook(lambda *_: None)
    fit(counting, batches, CrossEntropy(), Epochs(1))
    network, loss = small_network((12, 12, 3), 3, 32), CrossEntropy()
    chain = Chain(network, (12, 12, 3), with_areas=True)
    chain.make_seed(0.5, 0.2)
    growing = GrowAndPrune(chain, batches.images, loss, 1.0, 10_000)
    fit(network, batches, loss, Epochs(25), [growing], sparse_optimizers(network, 0.05))
    return trained(), counting.sizes

def refuse(*_, **__):
    raise AssertionError("a pickle")

torch.save = torch.load = torch.distributed.distributed_c10d._pickler = refuse

if result := lead_or_help(work):
    torch.testing.assert_close(result[0], trained(), rtol=0.05, atol=2e-3)
    print(len(result[0]), result[1])
"""


def test_two_processes_share_each_batch_and_learn_what_one_does_while_the_network_shrinks(tmp_path):
    (tmp_path / "script.py").write_text(SAME_AS_ALONE)
    done = subprocess.run(
        [*TORCHRUN, "script.py"], cwd=tmp_path, env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    assert done.stdout == f"{8 * 28 + 801 * 3} [8, 15, 15]\n", done.stderr


def test_a_run_resumes_after_a_worker_is_killed(tmp_path):
    write_folders(stripes([60, 60, 60]), tmp_path / "data")
    command = [*TORCHRUN, "-m", "edgesift", "train", "data", "-o", "m.sift", "--json"]
    # So loose a promise has stop rules fitted on few images, as the usual one does on 3,000.
    command += ["--set", "epochs=30", "--set", "teacher=true", "--set", "max_loss=0.5", "--cpu"]
    command += ["--set", "stop=policy"]
    options = {"cwd": tmp_path, "env": os.environ | ENVIRONMENT, "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as launcher:
        while not list(tmp_path.glob("*.checkpoint")):
            assert launcher.poll() is None, launcher.stderr.read()
            time.sleep(0.02)
        tasks = Path(f"/proc/{launcher.pid}/task").iterdir()
        for child in (pid for task in tasks for pid in (task / "children").read_text().split()):
            if b"RANK=1" in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
                os.kill(int(child), signal.SIGKILL)
        launcher.communicate(timeout=60)
    assert launcher.returncode != 0
    assert not (tmp_path / "m.sift").exists()
    assert Checkpoint(next(tmp_path.glob("*.checkpoint"))).progress("teacher") > 0

    done = subprocess.run(command, capture_output=True, **options)
    assert "resuming from a checkpoint" in done.stderr
    assert json.loads(done.stdout)["speeds"]["slow"]["test"] > 0.9
    assert any(stage.policy for stage in load_model(tmp_path / "m.sift").stages)
    assert not list(tmp_path.glob("*.checkpoint"))
