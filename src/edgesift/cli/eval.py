"""edgesift eval"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgesift.cli.options import AsJson, DataPath, ModelPath, SpeedOption
from edgesift.cli.output import print_json, print_table, printable
from edgesift.cli.rule import Except, HoldBack, HoldBackRecall, Pooled, Recall, Want, rule_fields
from edgesift.cli.unseen import unseen_images

if TYPE_CHECKING:
    from edgesift.images import LabelledImages
    from edgesift.model import Array, Speed
    from edgesift.runtime import Classifier, Evaluation

_EXAMPLES, _COSTS_COMPARED = 3, 8
_IMAGES_TO_TIME, _SECONDS_TO_TIME = 8, 0.05
_EXIT_ROW = "{exit} {images:,} {share:.1%} {accuracy:.1%} {macs:,} {latency_us:,.1f}"


def command(
    context: typer.Context,
    model: ModelPath,
    data: DataPath,
    speed: SpeedOption = "auto",
    want: Want = None,
    excepted: Except = None,
    recall: Recall = None,
    pooled: Pooled = False,
    hold_back: HoldBack = None,
    hold_back_recall: HoldBackRecall = None,
    with_frontier: Annotated[
        bool,
        typer.Option("--frontier", help="Also compare thresholds, policies and single networks by cost."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on images that the model has not seen: in all, by class and by exit.

    With --want, --except or --hold-back, also show what the gateway would forward of them.
    """
    from edgesift.runtime import evaluate, load
    from edgesift.runtime.accuracy import Accuracy
    from edgesift.runtime.difficulty import easiest_and_hardest

    terms = want, excepted, recall, pooled, hold_back, hold_back_recall
    fields = rule_fields(context.params) if any(term not in (None, False) for term in terms) else None
    classifier = load(model)
    unseen = unseen_images(classifier.model, data)
    result = evaluate(classifier, unseen.images, speed)
    easy, hard = easiest_and_hardest(result, _EXAMPLES)
    accuracy = Accuracy.of(result.correct, unseen.images.visits)
    facts: dict[str, Any] = {
        "images": result.images,
        "visits": accuracy.visits,
        "accuracy": result.accuracy,
        "interval": [accuracy.low, accuracy.high],
        "unfamiliar": int(result.unfamiliar.sum()),
        "mean_macs": result.mean_macs,
        "speed": speed,
        "promise": classifier.model.notes.get("auto") if speed == "auto" else None,
        "already_seen": unseen.already_seen,
        "skipped": unseen.skipped,
        "unknown_classes": unseen.unknown,
        "classes": {
            classifier.classes[label]: {"images": count, "accuracy": accuracy}
            for label, (count, accuracy) in result.accuracy_by(result.labels).items()
        },
        "exits": _exits(classifier, unseen.images, result, speed),
        "easy": [unseen.images.name(index) for index in easy],
        "hard": [unseen.images.name(index) for index in hard],
    }
    if with_frontier and len(classifier.model.stages) > 1:
        facts["frontier"] = _frontier(classifier, unseen.images)
    if fields:
        facts["forwarding"] = _forwarding(classifier, unseen.with_unknown, fields, speed)
    if as_json:
        print_json(facts)
    else:
        _describe(facts, accuracy.interval_in_words())


def _forwarding(
    classifier: "Classifier", images: "LabelledImages", fields: dict[str, Any], speed: "Speed"
) -> dict[str, Any]:
    from edgesift.gateway.api.schemas import Rule, parse
    from edgesift.gateway.pipeline.matching import dry_run

    run = dry_run(classifier, parse(Rule, fields | {"speed": None if speed == "auto" else speed}), images)

    def share(among: "Array") -> float | None:
        return float(run.is_forwarded[among].mean()) if among.any() else None

    by_class = ((name, images.labels == label) for label, name in enumerate(images.classes))
    return {
        "recall": share(run.is_wanted),
        "unwanted_forwarded": share(~run.is_wanted),
        "forwarded": float(run.is_forwarded.mean()),
        "promise": run.promise,
        "classes": {
            name: {"images": int(own.sum()), "wanted": bool(run.is_wanted[own][0]), "forwarded": share(own)}
            for name, own in by_class
            if own.any()
        },
    }


def _exits(
    classifier: "Classifier", images: "LabelledImages", result: "Evaluation", speed: "Speed"
) -> list[dict[str, Any]]:
    from edgesift.model import costs
    from edgesift.runtime import latency_us

    macs = costs.macs_by_exit(classifier.model, speed)
    return [
        {
            "exit": index,
            "images": count,
            "share": count / result.images,
            "accuracy": accuracy,
            "macs": macs[index],
            "latency_us": latency_us(
                classifier,
                images.subset(result.exits == index).pixels(slice(_IMAGES_TO_TIME)),
                speed,
                _SECONDS_TO_TIME,
            ),
        }
        for index, (count, accuracy) in result.accuracy_by(result.exits).items()
    ]


def _frontier(classifier: "Classifier", images: "LabelledImages") -> dict[str, list[dict[str, float]]]:
    from edgesift.calibrate.exits.frontier import frontier

    return {
        name: [
            {"mean_macs": 1e6 * cost, "accuracy": accuracy}
            for cost, accuracy in zip(curve.million_macs.tolist(), curve.accuracies.tolist(), strict=True)
        ]
        for name, curve in vars(frontier(classifier, images)).items()
        if curve
    }


def _describe(facts: dict[str, Any], interval: str) -> None:
    print(
        f"{facts['accuracy']:.2%} of {facts['images']:,} images at speed {facts['speed']}, "
        f"with {facts['mean_macs'] / 1e6:.2f} million MACs on average"
    )
    print(interval)
    if facts["unfamiliar"]:
        print(f"{facts['unfamiliar']:,} of them are unlike the images that the model learned from")
    if facts["promise"]:
        print(printable(f"auto: {facts['promise']}"))
    print()
    print_table(
        ("class", "images", "accuracy"),
        [(name, f"{row['images']:,}", f"{row['accuracy']:.1%}") for name, row in facts["classes"].items()],
    )
    print()
    print_table(
        ("exit", "images", "share", "accuracy", "MACs", "µs"),
        [_EXIT_ROW.format_map(row).split() for row in facts["exits"]],
    )
    print()
    for kind in ("easy", "hard"):
        for name in facts[kind]:
            print(printable(f"{kind}: {name}"))
    if "frontier" in facts:
        print()
        _compare(facts["frontier"])
    if "forwarding" in facts:
        print()
        _describe_forwarding(facts["forwarding"])


def _describe_forwarding(facts: dict[str, Any]) -> None:
    shares = {"the wanted images": facts["recall"], "the others": facts["unwanted_forwarded"]}
    parts = (f"{share:.1%} of {which}" for which, share in shares.items() if share is not None)
    print(f"the gateway would forward {' and '.join(parts)}")
    print(printable(f"its rule {facts['promise']}"), end="\n\n")
    rows = [
        (name, "yes" if row["wanted"] else "", f"{row['images']:,}", f"{row['forwarded']:.1%}")
        for name, row in facts["classes"].items()
    ]
    print_table(("class", "wanted", "images", "forwarded"), rows, text_columns=2)


def _compare(curves: dict[str, list[dict[str, float]]]) -> None:
    """Each curve's accuracy at its costliest point within a budget."""
    costs = [point["mean_macs"] for points in curves.values() for point in points]
    low, high = max(1, min(costs)), max(costs)
    steps = {round(low * (high / low) ** (step / _COSTS_COMPARED)) for step in range(1, _COSTS_COMPARED)}

    def within(points: list[dict[str, float]], cost: float) -> str:
        cheap = [
            (point["mean_macs"], point["accuracy"]) for point in points if point["mean_macs"] <= cost + 1
        ]
        return f"{max(cheap)[1]:.1%}" if cheap else ""

    print_table(
        ("million MACs", *curves),
        [
            (f"{cost / 1e6:.2f}", *(within(points, cost) for points in curves.values()))
            for cost in sorted({*steps, *(point["mean_macs"] for point in curves["alone"])})
        ],
    )
