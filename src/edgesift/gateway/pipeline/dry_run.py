"""What a subscription would be sent of some labelled images, by the gateway's own matching."""

from dataclasses import dataclass

import numpy as np

from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.matching import Matcher
from edgesift.gateway.pipeline.rules import RuleCompiler
from edgesift.gateway.pipeline.types import Subscription
from edgesift.images import LabelledImages
from edgesift.model import Array
from edgesift.runtime import Classifier


@dataclass(frozen=True, eq=False)
class DryRun:
    """One entry for each image."""

    promise: str
    is_wanted: Array
    is_forwarded: Array


def dry_run(classifier: Classifier, rule: Rule, images: LabelledImages) -> DryRun:
    """A class that the model lacks, such as a new animal, is wanted by whoever wants all but some."""
    compiled = RuleCompiler(classifier).compile(rule)
    matcher = Matcher(classifier, [(Subscription(0, "", rule), compiled)])
    wanted, known = {classifier.classes[label] for label in compiled.classes}, set(classifier.classes)
    by_class = [name in wanted if name in known else rule.classes is None for name in images.classes]
    sent = [bool(matcher.decide(images.pixels([at])[0]).matches) for at in range(len(images))]
    return DryRun(compiled.promise, np.array(by_class)[images.labels], np.array(sent))
