"""Seeded random models that lean on the compiler's edges, and inputs for them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from edgesift.images import LabelledImages, Splits
from edgesift.model import (
    IMAGE,
    Activation,
    Add,
    Affine,
    AveragePool,
    Binarize,
    Blend,
    Concat,
    Conv,
    LayerNorm,
    LeakyRelu,
    MaxPool,
    Model,
    Multiply,
    Policy,
    PolicyThreshold,
    Relu,
    Resize,
    Stage,
    Tensor,
    Threshold,
    Upsample,
    Window,
)
from edgesift.model.interpreter import interpret
from edgesift.model.ops.binarize import residual_thresholds
from edgesift.model.quantize import quantize
from edgesift.model.tensor import PIXELS
from edgesift.preprocessing import Preprocessing

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 20, 24, 31, 32, 33, 48, 65, 80)
EXTENDED = 1000
"""Seeds from here on add upsampling, layer norm, GELU and leaky ReLU. The lower ones keep their graphs."""


class Graph:
    """Builds a float network one op at a time. Each method returns the name of its output."""

    def __init__(self, shape, seed=0):
        self.random = np.random.default_rng(seed)
        self.preprocessing = Preprocessing(*shape)
        self.tensors = {IMAGE: Tensor(shape, PIXELS)}
        self.ops, self.stages = [], []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape, scale=1.0):
        return (scale * self.random.normal(size=shape)).astype(np.float32)

    def op(self, kind, *inputs, **settings):
        op = kind(name=f"{kind.__name__.lower()}{len(self.tensors)}", inputs=inputs, **settings)
        self.tensors[op.name] = Tensor(op.output_shape(*(self.tensors[name] for name in inputs)), op.encoding)
        self.ops.append(op)
        return op.name

    def shape(self, name):
        return self.tensors[name].shape

    def normalised(self, picture=IMAGE):
        mean = self.random.integers(80, 160, self.preprocessing.channels)
        gain = np.full(len(mean), 1 / 64, np.float32)
        return self.op(Affine, picture, gain=gain, offset=(-mean * gain).astype(np.float32))

    def conv(self, source, outputs, size=(3, 3), stride=(1, 1), padding=(0, 0, 0, 0), groups=1):
        width = self.shape(source)[2] // groups
        weights = self.normal(outputs, *size, width, scale=(2 / (size[0] * size[1] * width)) ** 0.5)
        bias = self.normal(outputs, scale=0.1)
        return self.op(
            Conv, source, weights=weights, bias=bias, stride=stride, padding=padding, groups=groups
        )

    def binary_conv(self, source, outputs, *geometry, **settings):
        name = self.conv(source, outputs, *geometry, **settings)
        conv = self.ops[-1]
        conv.weights[:], conv.bias[:] = np.where(conv.weights < 0, -1, 1), 0
        return name

    def binarize(self, source, levels=(1,)):
        step = 2.0 ** -(sum(levels) - 1).bit_length()
        thresholds = np.tile(step * residual_thresholds(levels)[:, None], self.shape(source)[2])
        return self.op(Binarize, source, levels=levels, step=step, thresholds=thresholds.astype(np.float32))

    def dense(self, source, outputs):
        return self.conv(source, outputs, self.shape(source)[:2])

    def global_average(self, source):
        return self.op(AveragePool, source, window=Window(self.shape(source)[:2]))

    def end_stage(self, **settings):
        self.stages.append(Stage(tuple(self.ops), **settings))
        self.ops = []

    def model(self):
        self.end_stage()
        classes = self.shape(self.stages[-1].logits)[2]
        return Model(
            self.preprocessing, tuple(f"class {index}" for index in range(classes)), tuple(self.stages)
        )


def random_window(graph, shape, largest=5):
    padding = [0, 0, 0, 0]
    size = [int(graph.random.integers(1, largest + 1)) for _ in range(2)]
    for axis in (0, 1):
        if graph.random.random() < 0.6:
            padding[axis], padding[axis + 2] = (int(graph.random.integers(size[axis])) for _ in range(2))
        if size[axis] > shape[axis] + padding[axis] + padding[axis + 2]:
            size[axis], padding[axis], padding[axis + 2] = shape[axis], 0, 0
    return Window(tuple(size), (graph.pick((1, 1, 1, 2, 3)), graph.pick((1, 1, 1, 2, 3))), tuple(padding))


def geometry(window):
    return window.size, window.stride, window.padding


def random_layer(graph, source):
    rows, columns, channels = shape = graph.shape(source)
    match graph.pick(
        (
            "conv",
            "conv",
            "pooled",
            "grouped",
            "depthwise",
            "residual",
            "max",
            "average",
            "affine",
            "excite",
            "concat",
            "3x3",
        )
    ):
        case "conv":
            output = graph.conv(source, graph.pick(CHANNELS), *geometry(random_window(graph, shape)))
        case "pooled":
            output = graph.conv(source, graph.pick(CHANNELS), padding=(1, 1, 1, 1))
            output = graph.op(Relu, output) if graph.pick((True, False)) else output
            size = min(rows, 2), min(columns, 2)
            output = graph.op(MaxPool, output, window=Window(size, size))
        case "grouped":
            groups = graph.pick([count for count in range(1, channels + 1) if channels % count == 0])
            outputs = groups * graph.pick((1, 2, 3, 9))
            output = graph.conv(source, outputs, *geometry(random_window(graph, shape, 3)), groups=groups)
        case "depthwise":
            output = graph.conv(source, channels, *geometry(random_window(graph, shape)), groups=channels)
        case "residual":
            branch = graph.conv(source, channels, padding=(1, 1, 1, 1))
            other = graph.pick((source, branch, graph.conv(source, channels, (1, 1))))
            output = graph.op(Add, *graph.pick(((branch, other), (other, branch))))
        case "max":
            output = graph.op(
                MaxPool,
                source,
                window=replace(random_window(graph, shape, 3), ceil=graph.pick((True, False))),
            )
        case "average":
            window = replace(random_window(graph, shape, 4), ceil=graph.pick((True, False)))
            output = graph.op(AveragePool, source, window=window, count_padding=graph.pick((True, False)))
        case "affine":
            output = graph.op(Affine, source, gain=graph.normal(channels), offset=graph.normal(channels))
        case "3x3":
            padding = graph.pick(((1, 1, 1, 1), (2, 1, 0, 1), (2, 2, 2, 2)))
            output = graph.conv(
                graph.op(Relu, graph.conv(source, graph.pick(CHANNELS[-8:]), (1, 1))),
                graph.pick(CHANNELS),
                padding=padding,
            )
        case "excite":
            gate = graph.dense(graph.op(Relu, graph.dense(graph.global_average(source), 5)), channels)
            gate = graph.op(Activation, gate, function=graph.pick(("sigmoid", "hard_sigmoid")))
            output = graph.op(
                graph.pick((Multiply, Multiply, Add)), *graph.pick(((source, gate), (gate, source)))
            )
        case "concat":
            parts = [graph.conv(source, graph.pick(CHANNELS[:12]), (1, 1)) for _ in range(graph.pick((1, 2)))]
            output = graph.op(Concat, *graph.random.permutation([source, *parts]).tolist())
    match graph.pick((None, None, 6.0, 0.7, "none", "none", "silu", "hard_swish")):
        case "none":
            return output
        case str(function):
            return graph.op(Activation, output, function=function)
        case ceiling:
            return graph.op(Relu, output, ceiling=ceiling)


def extended_layer(graph, source):
    rows, columns, channels = graph.shape(source)
    match graph.pick(("norm", "norm", "convnext", "upsample", "pyramid", "pooled")):
        case "norm":
            output = graph.op(LayerNorm, source, epsilon=graph.pick((1e-2, 0.3)))
            output = graph.op(Add, source, output) if graph.pick((True, False)) else output
        case "convnext":
            output = graph.conv(source, channels, padding=(1, 1, 1, 1), groups=channels)
            output = graph.conv(graph.op(LayerNorm, output, epsilon=0.1), graph.pick(CHANNELS), (1, 1))
            output = graph.conv(graph.op(Activation, output, function="gelu"), channels, (1, 1))
            output = graph.op(Add, output, source)
        case "upsample":
            factors = tuple(graph.pick((1, 2, 3)) if side < 12 else 1 for side in (rows, columns))
            output = graph.op(Upsample, source, factors=factors)
        case "pyramid":
            factors = tuple(max(k for k in (1, 2, 3) if side % k == 0) for side in (rows, columns))
            coarse = graph.conv(source, channels, factors, factors)
            output = graph.op(Add, source, graph.op(Upsample, coarse, factors=factors))
        case "pooled":
            size = min(rows, 2), min(columns, 2)
            output = graph.op(LeakyRelu, graph.conv(source, graph.pick(CHANNELS), (1, 1)), slope=0.1)
            output = graph.op(MaxPool, output, window=Window(size, size))
    match graph.pick((None, "gelu", "gelu_tanh", 0.01, 0.2)):
        case None:
            return output
        case str(function):
            return graph.op(Activation, output, function=function)
        case slope:
            return graph.op(LeakyRelu, output, slope=slope)


def random_picture(graph, random):
    if random.random() < 0.75:
        return IMAGE
    size = tuple(int(random.integers(side)) + 1 for side in graph.shape(IMAGE)[:2])
    return graph.op(Resize, IMAGE, size=size, mirror=size[0] % 2 == 0)


def random_policy(classes, random):
    sizes = list(pairwise([classes + 1, *random.choice([1, 5, 64], random.integers(3)), 1]))
    return Policy(
        tuple(random.normal(size=size).astype(np.float32) for size in sizes),
        tuple(random.normal(size=outputs).astype(np.float32) for _, outputs in sizes),
    )


def random_float_model(seed, resizing=True):
    """One to three stages; a later one reads an earlier one's tensor, or the image again."""
    random = np.random.default_rng(seed)
    graph = Graph(
        (int(random.integers(1, 20)), int(random.integers(1, 36)), int(random.choice([1, 3]))), seed
    )
    classes, trunk, extras = graph.pick((2, 3, 10, 17)), None, np.random.default_rng([seed, 1])
    for left in reversed(range(graph.pick((1, 1, 2, 3)))):
        if trunk is None or graph.random.random() < 0.3:
            trunk = graph.normalised(random_picture(graph, extras) if resizing else IMAGE)
        for _ in range(graph.pick((1, 2, 3))):
            trunk = random_layer(graph, trunk)
            trunk = extended_layer(graph, trunk) if seed >= EXTENDED else trunk
        if seed >= EXTENDED and graph.random.random() < 0.3:
            graph.op(MaxPool, graph.conv(trunk, classes, (1, 1)), window=Window(graph.shape(trunk)[:2]))
        else:
            graph.dense(graph.global_average(trunk) if graph.random.random() < 0.2 else trunk, classes)
        if graph.stages and extras.random() < 0.3:
            graph.op(Blend, graph.ops[-1].name, graph.stages[-1].logits, weights=(0.7, 0.4))
        if left:
            stop, temperature = graph.pick((None, Threshold(0.5), Threshold(0.8))), graph.pick((0.5, 1.0))
            policy = random_policy(classes, extras) if extras.random() < 0.5 else None
            if stop and policy:
                stop = PolicyThreshold(float(policy.score(np.full(classes, 1 / classes, np.float32))))
            graph.end_stage(stop=stop, temperature=temperature, policy=policy)
    return graph.model()


def random_pixels(model, count=6, seed=0):
    """Noise, after an all-0 and an all-255 image."""
    pixels = np.random.default_rng(seed).integers(0, 256, (count, *model.preprocessing.shape), np.uint8)
    pixels[0], pixels[1] = 0, 255
    return pixels


def random_int8_model(seed, weights="quantised", resizing=True):
    """`weights` may swap the quantiser's bounded weights for "full range" ones or only the two "extremes"."""
    model = random_float_model(seed, resizing)
    model = quantize(model, random_pixels(model, 8, seed + 1))
    random = np.random.default_rng(seed)
    for op in model.ops:
        if isinstance(op, Conv) and weights != "quantised":
            choices = np.arange(-128, 128) if weights == "full range" else [-128, 127]
            before = np.abs(op.weights, dtype=float).mean()
            op.weights[:] = random.choice(choices, op.weights.shape)
            op.weight_scales[:] *= before / 100
    return model


def pruned(model, seed):
    """With most weights at zero, whole rows and maps among them, and with areas in some layers."""
    random = np.random.default_rng([seed, 2])

    def prune(op):
        if not isinstance(op, Conv):
            return op
        outputs, _, _, inputs = op.weights.shape
        live = random.random(op.weights.shape) < random.choice([0.1, 0.3, 0.5])
        live &= (random.random((outputs, 1, 1, inputs)) < 0.9) & (random.random((outputs, 1, 1, 1)) < 0.9)
        op = replace(op, weights=op.weights * live)
        rows, columns, _ = model.tensors[op.name].shape
        if (op.stride, op.groups) != ((1, 1), 1) or random.random() < 0.6:
            return op
        stripes = random.random((outputs, rows, 1, inputs)) < 0.6
        return replace(op, areas=stripes & (random.random((outputs, rows, columns, inputs)) < 0.8))

    return replace(
        model, stages=tuple(replace(stage, ops=tuple(map(prune, stage.ops))) for stage in model.stages)
    )


def with_exits(thresholds=(0.6, 0.5)):
    """A small int8 network with two early exits."""
    graph = Graph((12, 10, 3), seed=1)
    trunk = graph.normalised()
    for index, width in enumerate((8, 16, 24)):
        trunk = graph.op(Relu, graph.conv(trunk, width, padding=(1, 1, 1, 1)))
        graph.dense(trunk, 4)
        if index < 2:
            graph.end_stage(stop=None if thresholds[index] is None else Threshold(thresholds[index]))
    model = graph.model()
    return quantize(model, random_pixels(model, 16))


def with_a_sensitive_layer():
    """A float model and the name of its layer that takes a small difference of two large channels."""
    graph = Graph((4, 4, 3))
    x = graph.op(Relu, graph.conv(graph.normalised(), 16, (1, 1)))
    x = graph.conv(x, 32, (1, 1))
    graph.ops[-1].weights[16:] = graph.ops[-1].weights[:16] + graph.normal(16, 1, 1, 16, scale=0.01)
    graph.ops[-1].bias[:] = 0
    sensitive = graph.conv(x, 16, (1, 1))
    graph.ops[-1].weights[:, 0, 0] = 50 * np.hstack([np.eye(16), -np.eye(16)])
    x = graph.op(Relu, graph.conv(graph.op(Relu, sensitive), 16, (1, 1)))
    graph.dense(x, 4)
    model = graph.model()
    model.ops[-1].bias[:] -= interpret(model, random_pixels(model, 200))[0].mean(axis=0)
    return model, sensitive


def self_labelled(model, count=300):
    """Four splits of noise images, labelled by the model's last exit."""
    pixels = random_pixels(model, 4 * count + 2)[2:]
    labels = interpret(model, pixels, "slow")[0].argmax(axis=1)
    return Splits(
        *(LabelledImages.from_arrays(pixels[k::4], labels[k::4], model.classes) for k in range(4)), []
    )
