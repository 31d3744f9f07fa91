"""Small seeded chains of binary layers, in whole numbers from the start."""

from dataclasses import replace

import numpy as np

from edgesift.model import IMAGE, Affine, Binarize, Conv, MaxPool, Relu, Window
from edgesift.model.interpreter import run_ops
from tests.graphs import Graph, geometry, random_window

LEVELS = ((1,), (1,), (3,), (1, 1), (43, 21), (3, 2, 1), (64, 32, 31))


class Chain(Graph):
    """Each method adds an op after the last one, and returns the chain."""

    def __init__(self, shape, seed=0):
        super().__init__(shape, seed)
        self.pixels = self.random.integers(256, size=(24, *shape), dtype=np.uint8)
        self.pixels[0], self.pixels[1] = 0, 255
        self.last = IMAGE

    def then(self, kind, **settings):
        self.last = self.op(kind, self.last, **settings)
        return self

    def layer(self, outputs, size=None, stride=(1, 1), padding=(0, 0, 0, 0), **changes):
        *sides, channels = self.shape(self.last)
        if self.last == IMAGE:
            self.tensors[IMAGE] = replace(self.tensors[IMAGE], is_picture=True)
            changes["centre"] = tuple(self.random.integers(80, 160, channels).tolist())
        settings = {
            "weights": self.random.choice(np.int8([-1, 1]), (outputs, *(size or sides), channels)),
            "bias": self.random.integers(-3, 4, outputs).astype(np.int32),
            "weight_scales": np.ones(outputs, np.float32),
        }
        return self.then(Conv, stride=stride, padding=padding, **settings | changes)

    def pool(self, *window, **settings):
        return self.then(
            MaxPool, window=Window(*window, **settings), encoding=self.tensors[self.last].encoding
        )

    def negated(self):
        """Every second channel, give or take."""
        gain = self.random.choice(np.float32([-1, 1]), self.shape(self.last)[2])
        return self.then(Affine, gain=gain, offset=np.zeros_like(gain))

    def signs(self, levels=(1,)):
        """The thresholds are values that the test's images reach, so every code and many ties occur."""
        values = run_ops(self, self.pixels, [op for stage in self.stages for op in stage.ops] + self.ops)
        rows = values[self.last].reshape(-1, self.shape(self.last)[2])
        shares = np.arange(1, 2 ** len(levels)) / 2 ** len(levels)
        thresholds = np.quantile(rows, shares, axis=0, method="nearest").astype(np.float32)
        if rows.shape[1] > 6:
            thresholds[:, 1], thresholds[:, 2] = -1e9, 1e9
        encoding = Binarize(name="", inputs=(), levels=levels, step=1.0, thresholds=thresholds).exact_encoding
        return self.then(Binarize, levels=levels, step=1.0, thresholds=thresholds, encoding=encoding)

    def head(self, classes):
        gain, offset = self.normal(classes, scale=0.1), self.normal(classes)
        return self.layer(classes).then(Affine, gain=gain, offset=offset)


def random_chain(seed):
    random = np.random.default_rng(seed)
    chain = Chain(
        (int(random.integers(1, 12)), int(random.integers(1, 12)), int(random.choice([1, 3]))), seed
    )

    def perhaps_pool():
        if random.random() < 0.35:
            window = random_window(chain, chain.shape(chain.last), 3)
            chain.pool(*geometry(window), ceil=bool(random.integers(2)))

    for _ in range(chain.pick((1, 2, 2, 3))):
        window = geometry(random_window(chain, chain.shape(chain.last), 4)) if random.random() < 0.8 else ()
        chain.layer(chain.pick((3, 4, 5, 7, 12, 20)), *window)
        perhaps_pool()
        chain.negated()
        if random.random() < 0.2:
            chain.then(Relu)
        chain.signs(chain.pick(LEVELS))
        perhaps_pool()
    return chain.head(chain.pick((2, 3, 10)))
