"""A model whose logits are its pixels, so that a test can dictate every answer, and a reader for its page."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np

import edgesift
from edgesift.calibrate.conformal import scores_for
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.images import LabelledImages
from edgesift.model import IMAGE, Affine, Conv, Model, Stage
from edgesift.preprocessing import Preprocessing
from edgesift.report import Origin, render_report

MARKUP = "</bdi></td><script>alert(1)</script><b id=\"injected\" title='x'>&amp;"


def mirror_model(classes, stages=({},), shape=None, layers=0, first_layer="scale", **settings):
    """Logit k is a tenth of input value k, or of value k − shift in a stage with a `shift`."""
    shape = shape or (1, len(classes), 1)
    ones = np.ones(shape[2], np.float32)
    ops = [Affine(name=first_layer, inputs=(IMAGE,), gain=ones / 10, offset=0 * ones)]
    for index in range(layers):
        same = np.diag(ones)[:, None, None]
        ops.append(Conv(name=f"layer{index}", inputs=(ops[-1].name,), weights=same, bias=0 * ones))
    features, built = ops[-1].name, []
    for index, stage in enumerate(map(dict, stages)):
        weights = np.roll(np.eye(len(classes), np.prod(shape), dtype=np.float32), stage.pop("shift", 0), 0)
        bias = np.zeros(len(classes), np.float32)
        head = Conv(name=f"head{index}", inputs=(features,), weights=weights.reshape(-1, *shape), bias=bias)
        built.append(Stage((*ops, head), **stage))
        ops = []
    return Model(Preprocessing(*shape), tuple(classes), tuple(built), **settings)


def labelled(model, values, labels):
    pixels = np.array(values, np.uint8).reshape(-1, *model.preprocessing.shape)
    return LabelledImages.from_arrays(pixels, labels, model.classes)


def calibrated_on(model, images):
    answers = StageLogits.of(edgesift.load(model), images)
    return replace(model, scores=scores_for(model, *2 * (answers.logits, answers.labels)))


def report(model, values, labels):
    images = labelled(model, values, labels)
    return render_report(edgesift.load(calibrated_on(model, images)), images, Origin("m.sift", "photos"))


def awkward_report():
    """Many classes and layers, with long names, other scripts and markup wherever a user can put them."""
    classes = [
        MARKUP,
        "W" * 200,
        "طائر أبو الحناء",
        "ミソサザイ",
        "\u202eright to left",
        *map(str, range(25)),
    ]
    model = mirror_model(
        classes, layers=30, first_layer=MARKUP + "x" * 200, notes={MARKUP: MARKUP + "y" * 200}
    )
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 2, 3, 4] * 9 + [*range(5, 28)], 400)
    values = random.integers(100, size=(400, 30)) + 40 * np.eye(30)[labels]
    values[:, :5] += 20
    return report(model, values, labels)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(html.decode())
        self.root = self._builder.close()

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, dict(attributes))
        if tag in ("meta", "link", "img", "br"):
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def all(self, section, path):
        return self.root.findall(f".//section[@id='{section}']//{path}")

    def text(self, section):
        return text(self.root.find(f".//section[@id='{section}']"))

    def rows(self, section):
        """The cells of the section's last table, without its headings."""
        return [[text(cell) for cell in row] for row in self.all(section, "table")[-1]][1:]


def text(element):
    return re.sub(r"\s+", " ", "".join(element.itertext())).strip()
