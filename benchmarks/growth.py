"""Each of NeST's ways to grow, alone, against adding as much at random. Pairs of runs share their seed.

python -m benchmarks.growth MNIST
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from edgesift.images import open_data
from edgesift.learn import Batches, Callback, Chain, CrossEntropy, Epochs, fit, sparse_optimizers
from edgesift.learn.methods.grow_prune import grow as growth
from edgesift.learn.methods.grow_prune.statistics import probe
from edgesift.learn.models.registry import architecture
from edgesift.preprocessing import Preprocessing

LOSS, STEPS_A_ROUND, GROWING_ENDS = CrossEntropy(), 10, 0.6


def connections(chain, stats, batch, guided):
    for link, own in zip(chain.links, stats, strict=True):
        gradient = own.gradients.mean(0)
        growth.grow_connections(
            link, gradient if guided else torch.rand(gradient.shape), int(link.live.sum()) // 10
        )


def neurons(chain, stats, batch, guided):
    bridging = growth.bridging_gradient(stats[0].inputs, stats[1].output_grads)
    growth.grow_neuron(chain, 0, bridging if guided else torch.randn(bridging.shape))


def maps(chain, stats, batch, guided):
    growth.grow_map(chain, 1, lambda: loss_on(batch, chain) if guided else 0.0)


def loss_on(batch, chain):
    with torch.no_grad():
        return float(LOSS(chain.network(batch.images), batch))


# The network, its seed's width and density, and the pairs of runs.
TRIALS = {
    connections: ("lenet-300-100", 0.2, 0.01, 10),
    neurons: ("lenet-300-100", 0.05, 0.05, 24),
    maps: ("lenet-5", 0.1, 0.1, 6),
}


class Grow(Callback):
    def __init__(self, chain, policy, guided):
        self.chain, self.policy, self.guided = chain, policy, guided
        self.changes = []

    def after_step(self, run):
        self.chain.optimizers = run.optimizers
        self.chain.zero_dormant()
        if run.step % STEPS_A_ROUND == 0 and run.progress < GROWING_ENDS:
            batches = [run.batches.at(run.step + ahead) for ahead in range(3)]
            stats, other = probe(self.chain, LOSS, batches), run.batches.at(run.step + 3)
            before = loss_on(other, self.chain)
            self.policy(self.chain, stats, batches[0], self.guided)
            self.changes.append(loss_on(other, self.chain) - before)


def outcome(splits, policy, guided, seed):
    name, width, density, _ = TRIALS[policy]
    torch.manual_seed(seed)
    chain = Chain(architecture(name, (28, 28, 1), 10), (28, 28, 1))
    chain.make_seed(width, density)
    batches = Batches(splits.train, 256, seed=seed, device=torch.device("cpu"))
    optimizers = sparse_optimizers(chain.network, 0.05)
    grow = Grow(chain, policy, guided)
    run = fit(chain.network, batches, LOSS, Epochs(1), [grow], optimizers)
    wrong = run.batches.outputs(run.module, splits.validation).argmax(1).numpy() != splits.validation.labels
    return 100 * wrong.mean(), 1000 * np.mean(grow.changes), chain.parameters


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    splits = open_data(arguments.data).split(Preprocessing(28, 28, 1), most_validation=5000)
    print("| grown | measure | NeST | at random | difference and its standard error |")
    for policy in TRIALS:
        results = np.array(
            [
                [outcome(splits, policy, guided, seed) for guided in (True, False)]
                for seed in range(TRIALS[policy][-1])
            ]
        )
        for index, measure in enumerate(("final error, %", "loss at birth, in thousandths", "parameters")):
            guided, blind = results[..., index].T
            spread = (blind - guided).std(ddof=1) / np.sqrt(len(guided))
            print(
                f"| {policy.__name__} | {measure} | {guided.mean():.2f} | {blind.mean():.2f} "
                f"| {(blind - guided).mean():.2f} ± {spread:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
