from dataclasses import replace

from PIL import Image

import edgesift
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.classify import Arrival, Plan, classify_frame
from edgesift.gateway.pipeline.inputs import Origin, Region
from edgesift.gateway.pipeline.matching import Matcher
from edgesift.gateway.pipeline.rules import RuleCompiler
from edgesift.gateway.pipeline.types import Clock, Subscription
from tests.gateway.support import classifier, dark_noise, dated, encoded


def test_the_same_arrival_gives_the_same_result_without_a_gateway():
    rule = Rule(classes=["cat"], reduce_to=50, skip_unchanged=True)
    matcher = Matcher(classifier(), [(Subscription(1, "s", rule), RuleCompiler(classifier()).compile(rule))])
    photo = dated("1971:01:01 00:00:00", "+00:00", dark_noise(200, 100))
    arrival = Arrival(photo, Origin(key="k", path="a.jpg"), "yard", "unused", 5)
    first, second = (classify_frame(Plan([matcher]), arrival) for _ in range(2))
    assert (first.frame, first.decision) == (second.frame, second.decision)
    frame = first.frame
    assert (frame.clock, frame.captured, frame.received) == (Clock.CAMERA, 365 * 86400, 5)
    assert (frame.data, frame.path, list(frame.copies)) == (photo, "a.jpg", [(50, None)])
    assert first.decision.matches[0].scene and frame.is_keyed and frame.id != "unused"


def test_a_models_region_is_cut_out_unless_the_source_has_its_own():
    model = classifier().model
    left = edgesift.load(replace(model, preprocessing=replace(model.preprocessing, region=(0, 0, 0.5, 1))))
    picture = Image.new("RGB", (64, 32), "white")
    picture.paste("black", (0, 0, 32, 32))
    arrival = Arrival(encoded(picture), Origin(), "yard", "id", 5)
    seen = [
        classify_frame(Plan([Matcher(left, [])], own), arrival).pixels.mean()
        for own in (None, Region(left=0.5))
    ]
    assert seen == [0, 255]
