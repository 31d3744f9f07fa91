"""Putting models together as a cascade, and taking a model's stages apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgesift.errors import ModelError
from edgesift.model.costs import work
from edgesift.model.model import Model, split_into_stages
from edgesift.model.ops import IMAGE, Affine, Blend, Conv, Op, Pool, Resize
from edgesift.model.stage import Stage
from edgesift.model.tensor import require
from edgesift.preprocessing import Preprocessing


def cascade_of(members: Mapping[str, Model]) -> Model:
    """One model that has each member's stages, from the cheapest member on, still without stop rules.

    It takes the largest of their inputs, and shrinks that for the others. The names are for messages.
    """
    require(members, "a cascade needs at least one member")
    titles = by_cost(members)
    settings, classes = _shared_preprocessing(members), members[titles[-1]].classes
    stages: list[Stage] = []
    pictures = {(settings.shape[:2], False): IMAGE}
    for number, title in enumerate(titles):
        _check_classes(members, title, titles[-1])
        member = in_class_order(members[title], classes, title)
        prefix = f"member{number}." if len(members) > 1 else ""
        names = {name: prefix + name for name in member.tensors}
        for stage in member.stages:
            ops: list[Op] = []
            for name, (size, mirror) in _pictures(member).items():
                if any(name in op.inputs for op in _without_resizing(stage.ops)):
                    if (size, mirror) not in pictures:
                        pictures[size, mirror] = f"{'mirrored ' * mirror}{IMAGE} {size[1]}×{size[0]}"
                        ops.append(
                            Resize(name=pictures[size, mirror], inputs=(IMAGE,), size=size, mirror=mirror)
                        )
                    names[name] = pictures[size, mirror]
            ops += [
                replace(op, name=names[op.name], inputs=tuple(names[name] for name in op.inputs))
                for op in _without_resizing(stage.ops)
            ]
            stages.append(replace(stage, ops=tuple(ops)))
    return Model(settings, classes, tuple(stages), background=members[titles[-1]].background)


def by_cost(members: Mapping[str, Model]) -> list[str]:
    spent = {title: work(each, each.ops_for([len(each.stages) - 1])) for title, each in members.items()}
    return sorted(members, key=spent.__getitem__)


def mirrored(model: Model) -> Model:
    """The last stage alone, on the flipped image: test-time augmentation as a cascade's member."""
    model = with_only(without_calibration(model), [len(model.stages) - 1])
    names = {name: f"{name}, mirrored" for name in _pictures(model)}
    pictures = (
        Resize(name=names[name], inputs=(IMAGE,), size=size, mirror=not mirror)
        for name, (size, mirror) in _pictures(model).items()
    )
    layers = (
        replace(op, inputs=tuple(names.get(name, name) for name in op.inputs))
        for op in _without_resizing(model.ops)
    )
    return replace(model, stages=(Stage((*pictures, *layers)),))


def without_calibration(model: Model) -> Model:
    """Each stage answering alone, with no averaging and nothing that calibration gave it."""
    stages = (Stage(tuple(op for op in stage.ops if not isinstance(op, Blend))) for stage in model.stages)
    return replace(model, stages=tuple(stages), scores=None, familiar=None)


def in_class_order(model: Model, classes: tuple[str, ...], title: str) -> Model:
    """The model without calibration, with its own classes in this order."""
    places = {name: place for place, name in enumerate(model.classes)}
    model, order = without_calibration(model), [places[name] for name in classes]
    stages = (Stage(_in_order(stage.ops, order, title, model.readers)) for stage in model.stages)
    return replace(model, classes=classes, stages=tuple(stages))


def with_only(model: Model, kept: Sequence[int]) -> Model:
    """These stages of an uncalibrated model. A dropped exit's share of the trunk passes to the next one."""
    parts = split_into_stages(model.ops, [model.stages[index].logits for index in kept])
    return replace(
        model, stages=tuple(replace(model.stages[k], ops=ops) for k, ops in zip(kept, parts, strict=True))
    )


def networks(model: Model) -> list[int]:
    """For each stage of an uncalibrated model, the first that it shares layers with; a member's is itself."""
    layers = [{op.name for op in _without_resizing(model.ops_for([k]))} for k in range(len(model.stages))]
    return [next(k for k, earlier in enumerate(layers) if earlier & own) for own in layers]


def _pictures(model: Model) -> dict[str, tuple[tuple[int, int], bool]]:
    """Each one's size, and whether it is mirrored."""
    resized = {op.name: (op.size, op.mirror) for op in model.ops if isinstance(op, Resize)}
    return {IMAGE: (model.preprocessing.shape[:2], False), **resized}


def _without_resizing(ops: Sequence[Op]) -> list[Op]:
    return [op for op in ops if not isinstance(op, Resize)]


def _shared_preprocessing(members: Mapping[str, Model]) -> Preprocessing:
    largest = max(
        (member.preprocessing for member in members.values()), key=lambda each: each.height * each.width
    )
    for title, member in members.items():
        own = member.preprocessing
        require(
            (own.channels, own.fit) == (largest.channels, largest.fit),
            f"{title} takes {own.channels} channels with fit {own.fit!r}, and another "
            f"{largest.channels} with {largest.fit!r}: a cascade's members must agree in both",
        )
        require(own.region == largest.region, f"{title} reads another region of the frame than the others do")
        require(
            own.height <= largest.height
            and own.width <= largest.width
            and (own.fit == "stretch" or own.height * largest.width == own.width * largest.height),
            f"{title}'s input of {own.width}×{own.height} cannot be made by shrinking the largest, "
            f"{largest.width}×{largest.height}",
        )
    return largest


def _check_classes(members: Mapping[str, Model], one: str, other: str) -> None:
    for has, lacks in ((one, other), (other, one)):
        if odd := sorted(set(members[has].classes) - set(members[lacks].classes)):
            raise ModelError(
                f"a cascade's members must have the same classes, "
                f"but {has} has {odd[0]!r} and {lacks} does not"
            )


def _in_order(
    ops: Sequence[Op], order: list[int], title: str, readers: Mapping[str, list[Op]]
) -> tuple[Op, ...]:
    """A stage's ops, with the last one's outputs in the cascade's order of classes."""
    if order == sorted(order):
        return tuple(ops)
    *before, op = ops
    rows = np.array(order)
    op = replace(op, encoding=op.encoding.part(rows))
    if isinstance(op, Affine):
        op = replace(op, gain=op.gain[rows], offset=op.offset[rows])
    if isinstance(op, Affine | Pool) and before and readers[before[-1].name] == [ops[-1]]:
        return *_in_order(before, order, title, readers), op
    if not isinstance(op, Conv) or op.groups > 1 or op.areas is not None:
        raise ModelError(
            f"{title} has its classes in another order, and ends in no dense layer or pooled class maps"
        )
    return *before, op.with_outputs(rows)
