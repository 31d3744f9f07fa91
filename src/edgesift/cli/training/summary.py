"""What `train`, `search` and `cascade` print about the file that they saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from edgesift.cli.output import print_json, print_table, printable, tell
from edgesift.errors import listed

if TYPE_CHECKING:
    from edgesift.learn.pipeline.results import Trained


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell("stopped; the same command resumes")
        raise


def print_trained(trained: "Trained", output: Path, as_json: bool, **more: object) -> None:
    if promise := trained.model.notes.get("auto"):
        tell(f"--speed auto: {promise}")
    if as_json:
        print_json(_summary(trained, output) | more)
    else:
        _describe(trained, output)


def _summary(trained: "Trained", output: Path) -> dict[str, object]:
    model, splits = trained.model, trained.splits
    return {
        "model": str(output),
        "classes": model.classes,
        "input_shape": model.preprocessing.shape,
        "images": {
            name: len(getattr(splits, name)) for name in ("train", "validation", "calibration", "test")
        },
        "split": splits.method,
        "test_visits": trained.accuracy.visits if trained.accuracy else 0,
        "test_interval": trained.accuracy and [trained.accuracy.low, trained.accuracy.high],
        "gain": trained.gain and asdict(trained.gain),
        "skipped": splits.skipped,
        "notes": model.notes,
        "speeds": {speed: asdict(score) for speed, score in trained.scores.items()},
        "seconds": round(trained.seconds, 1),
    }


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _describe(trained: "Trained", output: Path) -> None:
    model, splits = trained.model, trained.splits
    print(
        f"{printable(str(output))}: {len(model.classes)} classes, "
        f"{model.preprocessing.width}×{model.preprocessing.height} px, {model.notes['precision']}, "
        f"{output.stat().st_size / 1000:,.0f} kB, made in {trained.seconds:,.0f} s\n"
    )
    rows = [
        (speed, _percent(score.validation), _percent(score.test), f"{score.mean_macs / 1e6:.2f}")
        for speed, score in trained.scores.items()
    ]
    counts = ("images", f"{len(splits.validation):,}", f"{len(splits.test):,}", "")
    print_table(("speed", "validation", "test", "million MACs"), [*rows, counts])
    if trained.accuracy is None:
        print(
            "\nthe accuracy is unknown, since no checked label could be held out: check more, and train again"
        )
        return
    print(f"\ntest accuracy {trained.accuracy.share:.1%}, {trained.accuracy.interval_in_words()}")
    tested = set(splits.test.labels.tolist())
    untested = [name for label, name in enumerate(splits.test.classes) if label not in tested]
    lacking = f", nor {listed(untested)}, of which no image could be held out" if untested else ""
    print(
        printable(
            f"it covers new images like these, but not another camera, season or mix of classes{lacking}"
        )
    )
    if gain := trained.gain:
        verdict = (
            "better than"
            if gain.low > 0
            else "worse than"
            if gain.high < 0
            else "not clearly better or worse than"
        )
        print(
            f"it is {verdict} the model that it started from, on the same visits: {100 * gain.mean:+.1f} "
            f"points, probably {100 * gain.low:+.1f} to {100 * gain.high:+.1f}"
        )
