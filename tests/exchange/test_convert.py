import json

import numpy as np
import onnx
import pytest
from PIL import Image

import edgesift
from edgesift.cli import run
from edgesift.exchange.onnx_in import from_onnx
from tests.exchange.networks import Net

COLOURS = ("red", "green", "blue")
PLAIN = ["--mean", "0.5,0.5,0.5", "--std", "0.25"]
NAMED = [*PLAIN, "--classes", "red, green,blue"]


def colour_network(folder, shape=(1, 3, 8, 8)):
    """Names the strongest channel."""
    net = Net(shape)
    net.Flatten(net.GlobalAveragePool(net.Conv("x", np.eye(3).reshape(3, 3, 1, 1))))
    return net.save(folder)


def colour_photos(folder, count, colours=COLOURS):
    random = np.random.default_rng(len(str(folder.name)))
    for name in colours:
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 150, (8, 8, 3)) + 100 * np.eye(3)[COLOURS.index(name)]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


def convert(folder, *options, network=None):
    network = network or colour_network(folder)
    return run(
        ["convert", str(network), "--data", str(folder / "data"), "-o", str(folder / "m.sift"), *options]
    )


@pytest.mark.parametrize("precision", ["int8", "float"])
def test_the_saved_file_is_scored_beside_the_network(tmp_path, capsys, precision):
    colour_photos(tmp_path / "data", 20)
    assert convert(tmp_path, *NAMED, "--precision", precision, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    perfect = {"images": 6, "float_network": 1, "saved": 1}
    assert summary["accuracy"] == {"validation": perfect, "test": perfect}
    assert (summary["precision"], summary["doubt"]) == (precision, None)
    classifier = edgesift.load(tmp_path / "m.sift")
    assert classifier.predict(Image.new("RGB", (30, 20), (60, 60, 200))).label == "blue"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([*PLAIN, "--classes", "green,blue,red"], "near chance"),
        (["--mean", "0,1,1", "--std", "0.25", "--classes", "red,green,blue"], "normalisation"),
        ([*PLAIN, "--rgb"], "class order"),
    ],
)
def test_a_wrong_order_or_normalisation_is_named(tmp_path, capsys, options, words):
    colour_photos(tmp_path / "data", 6)
    assert convert(tmp_path, *options) == 0
    assert words in capsys.readouterr().err


def test_two_swapped_names_among_right_answers(tmp_path, capsys):
    colour_photos(tmp_path / "data", 6)
    (tmp_path / "data" / "dark").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 90, (6, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "data" / "dark" / f"{index}.png")
    net = Net((1, 3, 8, 8))
    net.Flatten(net.GlobalAveragePool(net.Conv("x", np.eye(4, 3).reshape(4, 3, 1, 1))))
    assert convert(tmp_path, *PLAIN, "--classes", "green,red,blue,dark", network=net.save(tmp_path)) == 0
    assert "calls nearly every 'green' 'red'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("count", "colours"), [(1, COLOURS), (3, COLOURS), (8, ("red", "blue")), (5, ("blue",))]
)
def test_few_images_or_only_some_classes(tmp_path, capsys, count, colours):
    colour_photos(tmp_path / "data", count, colours)
    assert convert(tmp_path, *NAMED) == 0
    printed = capsys.readouterr()
    assert "100.0%" in printed.out and "class order" not in printed.err
    assert edgesift.load(tmp_path / "m.sift").model.classes == COLOURS


def test_test_images_never_replace_too_few_others(tmp_path):
    colour_photos(tmp_path / "data" / "train", 1)
    colour_photos(tmp_path / "data" / "test", 5)
    assert convert(tmp_path, *NAMED) == 2
    assert not (tmp_path / "m.sift").exists()


@pytest.mark.parametrize(
    ("options", "count", "label"), [(["--bgr"], 1, "blue"), ([], 4, "blue"), (["--rgb"], 4, "red")]
)
def test_a_network_that_takes_blue_first_is_fed_so_when_told_or_when_the_data_shows_it(
    tmp_path, options, count, label
):
    colour_photos(tmp_path / "data", count)
    assert convert(tmp_path, *PLAIN, "--classes", "blue,green,red", *options) == 0
    assert edgesift.load(tmp_path / "m.sift").predict(Image.new("RGB", (8, 8), (60, 60, 200))).label == label


def test_a_bgr_networks_mean_and_std_are_in_its_own_order_and_the_swap_costs_no_layer(tmp_path):
    network, pixels = colour_network(tmp_path), np.full((8, 8, 3), (51, 102, 204), np.uint8)
    model = from_onnx(network, COLOURS, [0.1, 0.2, 0.3], [0.5, 0.25, 1], bgr=True)
    assert edgesift.load(model).run(pixels).logits == pytest.approx([1.4, 0.8, -0.1], abs=1e-5)
    assert [op.kind for op in model.ops].count("conv") == 1


def test_size_and_fit(tmp_path):
    colour_photos(tmp_path / "data", 4)
    network = colour_network(tmp_path, ("N", 3, "H", "W"))
    assert convert(tmp_path, *NAMED, "--size", "12x6", "--fit", "crop", network=network) == 0
    settings = edgesift.load(tmp_path / "m.sift").model.preprocessing
    assert (settings.width, settings.height, settings.fit) == (12, 6, "crop")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--mean", "half", "--std", "1"], "--mean takes numbers"),
        (["--mean", "0", "--std", "1/0"], "--std takes numbers"),
        ([*PLAIN, "--size", "big"], "--size takes"),
        ([*PLAIN, "--classes", "red,green,teal"], "'blue'"),
        ([*PLAIN, "--classes", "red,green"], "--classes"),
        ([*PLAIN, "--classes", "red,red,blue"], "a name of its own"),
    ],
)
def test_mistakes_take_one_line(tmp_path, capsys, options, words):
    colour_photos(tmp_path / "data", 1)
    assert convert(tmp_path, *options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "m.sift").exists()


def hub_cache(folder):
    """A graph and its weights as Hugging Face keeps them: links, by name, to files named by their hashes."""
    blobs, snapshot = folder / "blobs", folder / "snapshots" / "main"
    for each in (blobs, snapshot):
        each.mkdir(parents=True)
    graph = onnx.load(colour_network(folder))
    onnx.save(graph, snapshot / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    for name, blob in (("net.onnx", "3f9a"), ("net.data", "07b2")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "net.onnx"


def test_external_weights_are_read_through_a_hub_caches_links_and_never_replaced(tmp_path, capsys):
    data, network = colour_photos(tmp_path / "data", 4), hub_cache(tmp_path)
    assert convert(tmp_path, *NAMED, network=network) == 0
    assert "100.0%" in capsys.readouterr().out
    weights = tmp_path / "blobs" / "07b2"
    assert run(["convert", str(network), "--data", str(data), "-o", str(weights), *NAMED]) == 2
    assert "one of the inputs" in capsys.readouterr().err

    network.with_name("net.data").unlink()
    network.with_name("net.data").symlink_to(weights.rename(tmp_path / "elsewhere"))
    assert convert(tmp_path, *NAMED, network=network) == 2
    assert "'net.data' leads out of the graph's folder" in capsys.readouterr().err


def test_the_output_is_checked_first(tmp_path, capsys):
    network = colour_network(tmp_path)
    content = network.read_bytes()
    (tmp_path / "link.sift").symlink_to(network)
    for output in (network, tmp_path / "link.sift", tmp_path / "absent" / "m.sift"):
        assert run(["convert", str(network), "--data", "absent", "-o", str(output), *PLAIN]) == 2
        assert "cannot write" in capsys.readouterr().err
    assert network.read_bytes() == content
