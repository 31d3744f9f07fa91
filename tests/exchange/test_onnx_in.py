from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from edgesift.exchange.onnx_in import from_onnx
from tests.exchange.networks import MEAN, STD, Net, both_outputs, imported, layers, names

HEAD = ["conv 2×2", "max pool", "dense"]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [0, 1, 2, 1], "strides": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "VALID", "kernel_shape": [3, 3]},
        {"dilations": [2, 3], "pads": [2, 3, 2, 3]},
    ],
)
def test_convolution_attributes(tmp_path, attributes):
    net = Net()
    net.head(net.conv(net.conv(size=1), inputs=2, group=2, **attributes))
    imported(net, tmp_path)


@pytest.mark.parametrize(("kind", "counts"), [("MaxPool", None), ("AveragePool", 0), ("AveragePool", 1)])
def test_pooling_attributes(tmp_path, kind, counts):
    explicit = product((0, 1), ([0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0]), ([2, 2], [3, 3]))
    cases = [{"ceil_mode": ceil, "pads": pads, "kernel_shape": size} for ceil, pads, size in explicit]
    cases += [{"auto_pad": side, "kernel_shape": [2, 3]} for side in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    for attributes in cases:
        net = Net(opset=22)
        net.head(getattr(net, kind)(net.conv(size=1), strides=[2, 2], count_include_pad=counts, **attributes))
        imported(net, tmp_path)


def spelled_layer_norm(net, x, axes):
    centred = net.Sub(x, net.ReduceMean(x, axes=axes))
    return net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Mul(centred, centred), axes=axes), 1e-3)))


SPELLINGS = [
    ("silu", lambda net, x: net.Mul(x, net.Sigmoid(x))),
    ("silu", lambda net, x: net.Mul(net.Sigmoid(x), x)),
    ("hard swish", lambda net, x: net.HardSwish(x)),
    ("hard swish", lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6))),
    ("hard swish", lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0)),
    ("hard swish", lambda net, x: net.Mul(x, net.Mul(net.Clip(net.Add(x, 3.0), 0.0, 6.0), 1 / 6))),
    ("leaky relu", lambda net, x: net.LeakyRelu(x, alpha=0.1)),
    ("gelu", lambda net, x: net.Mul(net.Div(x, 2.0), net.Add(1.0, net.Erf(net.Mul(0.5**0.5, x))))),
    ("upsample", lambda net, x: net.Resize(x, "", [1.0, 1, 2, 3])),
    ("upsample", lambda net, x: net.Resize(x, "", "", [1, 4, 21, 8], nearest_mode="round_prefer_ceil")),
    ("layer norm", lambda net, x: spelled_layer_norm(net, x, [1])),
    ("hard sigmoid", lambda net, x: net.HardSigmoid(x)),
    ("relu", lambda net, x: net.Clip(x, 0.0, 6.0)),
    ("relu", lambda net, x: net.Clip(x, -1.0, 0.5)),
    ("relu", lambda net, x: net.Relu(net.Sub(1.0, net.Div(net.batch_norm(x), net.normal(4, 1, 1))))),
]


@pytest.mark.parametrize(("layer", "spell"), SPELLINGS)
def test_each_spelling_of_an_activation_is_one_op(tmp_path, layer, spell):
    net = Net()
    net.head(spell(net, net.conv()))
    assert layers(imported(net, tmp_path)) == ["affine", "conv 3×3", layer, *HEAD]


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_squeeze_and_excite_in_each_opset(tmp_path, opset):
    net = Net(opset=opset)
    x = net.batch_norm(net.conv(), epsilon=0.1, momentum=0.5)
    mean = (
        net.ReduceMean(x, [-1, -2], keepdims=0) if opset >= 18 else net.ReduceMean(x, axes=[2, 3], keepdims=0)
    )
    gate = net.Sigmoid(net.Gemm(mean, net.normal(4, 4), net.normal(1, 4), alpha=2.0, beta=0.5))
    gate = net.Unsqueeze(gate, [2, 3]) if opset >= 13 else net.Unsqueeze(gate, axes=[2, 3])
    net.head(net.Dropout(net.Sub(net.Mul(gate, x), x)))
    imported(net, tmp_path)


def test_a_mean_taken_one_axis_at_a_time(tmp_path):
    net = Net()
    rows = net.ReduceMax(net.conv(), axes=[3], keepdims=0)
    net.MatMul(net.ReduceMean(rows, axes=[2], keepdims=0), net.normal(4, 3))
    imported(net, tmp_path)


def test_a_keras_graph(tmp_path):
    net = Net(("N", 11, 10, 3), opset=13)
    x = net.Sub(net.Slice("x", [-1], [-4], [3], [-1]), [103.9, 116.8, 123.7])
    x = net.Transpose(net.Pad(net.Mul(x, 1 / 64), [0, 0, 1, 0, 0, 1, 2, 0]), perm=[0, 3, 1, 2])
    x = net.Transpose(net.conv(x, strides=[2, 2]), perm=[0, 2, 3, 1])
    x = net.Relu(net.Add(net.MatMul(x, net.normal(4, 4)), net.normal(4)))
    x = net.Pad(net.Transpose(x, perm=[0, 3, 1, 2]), [0, 0, 1, 1, 0, 0, 1, 1])
    x = net.Transpose(net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), perm=[0, 2, 3, 1])
    x = net.Reshape(net.Concat(x, net.Sigmoid(x), axis=-1), [-1, 72])
    net.Identity(net.Softmax(net.Add(net.MatMul(x, net.normal(72, 3)), net.normal(3))))
    path = net.save(tmp_path)
    model = from_onnx(path, names(3), [0], [1 / 255])
    ours, theirs = both_outputs(path, model, 0, 1 / 255, channels_last=True, batch=2)
    np.testing.assert_allclose(softmax(ours), theirs, atol=1e-4)
    assert layers(model) == [
        "affine",
        "conv 3×3",
        "conv 1×1",
        "relu",
        "max pool",
        "sigmoid",
        "concat",
        "dense",
    ]
    assert model.ops[1].padding == (0, 1, 1, 2)


def test_normalisation_of_each_channel_apart_joins_the_first_op(tmp_path):
    net = Net()
    channels = [net.Unsqueeze(net.Gather("x", index, axis=1), [1]) for index in range(3)]
    parts = [net.Add(net.Mul(x, 0.4 + index), 0.1 * index) for index, x in enumerate(channels)]
    net.head(net.conv(net.Concat(*parts, axis=1), pads=[1] * 4))
    assert layers(imported(net, tmp_path)) == ["affine", "conv 3×3", *HEAD]


def test_grey_repeated_into_three_channels(tmp_path):
    net = Net((1, 1, 8, 8))
    net.head(net.conv(net.Sub(net.Tile("x", [1, 3, 1, 1]), net.normal(3, 1, 1)), pads=[1] * 4))
    assert imported(net, tmp_path, mean=[0.5], std=[0.2]).preprocessing.shape == (8, 8, 1)


def test_shuffled_and_sliced_channels(tmp_path):
    net = Net()
    x = net.Reshape(net.Relu(net.conv(outputs=6)), [1, 2, 3, 7, 8])
    x = net.Reshape(net.Transpose(x, perm=[0, 2, 1, 3, 4]), [1, 6, 7, 8])
    net.head(net.Slice(x, [1], [5], [1]))
    imported(net, tmp_path)


def test_padding_before_an_average_counts(tmp_path):
    net = Net()
    net.head(net.AveragePool(net.Pad(net.conv(), [0, 0, 1, 1] * 2), kernel_shape=[3, 3]))
    assert imported(net, tmp_path).ops[2].count_padding


def test_a_fixed_batch_of_several_images(tmp_path):
    net = Net((5, 3, 6, 6))
    net.MatMul(net.Reshape(net.conv(), [5, -1]), net.normal(64, 3))
    imported(net, tmp_path, batch=5)


def test_half_precision(tmp_path):
    net = Net(dtype=np.float16)
    net.head(net.Cast(net.Cast(net.batch_norm(net.conv()), to=TensorProto.FLOAT), to=TensorProto.FLOAT16))
    imported(net, tmp_path, tolerance=1e-2)


@pytest.mark.parametrize("squashed", [False, True])
def test_a_single_logit_is_the_second_class(tmp_path, squashed):
    net = Net()
    logit = net.head(net.conv(), outputs=1)
    if squashed:
        net.Sigmoid(logit)
    path = net.save(tmp_path)
    ours, theirs = both_outputs(path, from_onnx(path, ["no", "yes"], MEAN, STD))
    np.testing.assert_allclose(
        softmax(ours)[:, 1:], theirs if squashed else 1 / (1 + np.exp(-theirs)), atol=1e-5
    )


def test_a_free_size_and_weights_in_another_file(tmp_path):
    net = Net(("N", 3, "H", "W"))
    net.head(net.conv())
    path = tmp_path / "net.onnx"
    onnx.save(net.proto(), path, save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    model = from_onnx(path, names(3), MEAN, STD, size=(7, 12), fit="crop")
    assert (model.preprocessing.shape, model.preprocessing.fit) == ((7, 12, 3), "crop")
    np.testing.assert_allclose(*both_outputs(path, model), atol=1e-4)
