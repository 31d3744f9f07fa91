"""edgesift predict"""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgesift.cli import USER_MISTAKE
from edgesift.cli.options import AsJson, ModelPath, SpeedOption
from edgesift.cli.output import complain, print_json, printable, tell
from edgesift.errors import EdgesiftError

if TYPE_CHECKING:
    from edgesift.runtime.sorting.answers import Answer

FpsOption = Annotated[float, typer.Option(min=0.001, max=100, help="Frames to take from a second of video.")]


def command(
    model: ModelPath,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Photos and videos, or folders of them.")
    ],
    table: Annotated[
        Path | None,
        typer.Option("--csv", metavar="FILE", help="Write a new table, which train and label read."),
    ] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Copy each file into a folder named after its class.")
    ] = None,
    fps: FpsOption = 1,
    speed: SpeedOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Classify photos and videos, and sort them."""
    from edgesift.images.readers.stills import stills_folder
    from edgesift.images.video import has_video_suffix
    from edgesift.runtime import load
    from edgesift.runtime.sorting.answers import classify_files
    from edgesift.runtime.sorting.class_folders import ClassFolders

    outputs = [folder for folder in (into, table and stills_folder(table)) if folder]
    files = [file for path in paths for file in _files_under(path, outputs)]
    if not files:
        raise EdgesiftError(f"there are no images or videos in {', '.join(map(str, paths))}")
    has_videos = any(has_video_suffix(file.name) for file in files)
    classifier = load(model, expected_images=None if has_videos else len(files))
    labels: Counter[str] = Counter()
    unfamiliar = damaged = 0
    with ExitStack() as stack:
        # First, since the table may be meant to lie in it.
        folders = into and ClassFolders(into, classifier.model)
        if table:
            from edgesift.runtime.sorting.table import new_table, row_for

            rows = stack.enter_context(new_table(table))
        for file in stack.enter_context(closing(classify_files(classifier, files, speed, fps, table))):
            predictions = [answer.prediction for answer in file.answers]
            copies = folders.add(file.path, predictions) if folders and predictions else []
            for answer in file.answers:
                _show(file.path, answer, as_json)
                if table:
                    rows.append(row_for(table, file.path, answer, copies))
            if file.error:
                complain(file.error)
                if as_json:
                    print_json({"path": str(file.path), "error": file.error})
            labels.update(each.label for each in predictions)
            unfamiliar += sum(each.unfamiliar for each in predictions)
            damaged += bool(file.error)
    if table or into:
        _summarise(labels, unfamiliar, damaged)
    if damaged:
        raise typer.Exit(USER_MISTAKE)


def _files_under(path: Path, outputs: list[Path]) -> list[Path]:
    """In order, without what an earlier run wrote into a folder below this one."""
    from edgesift.images import image_files, video_files

    real = path.resolve()
    written = [path / each.relative_to(real) for each in map(Path.resolve, outputs) if real in each.parents]
    files = sorted({*image_files([path]), *video_files([path])})
    return [file for file in files if not any(map(file.is_relative_to, written))]


def _show(path: Path, answer: "Answer", as_json: bool) -> None:
    prediction, is_frame = answer.prediction, answer.offset is not None
    if as_json:
        print_json(
            {"path": str(path), **asdict(prediction), **({"offset": answer.offset} if is_frame else {})}
        )
        return
    cells = [str(path), prediction.label, f"{prediction.confidence:.1%}", f"exit {prediction.exit}"]
    cells += ["unfamiliar"] if prediction.unfamiliar else []
    cells += [f"at {answer.offset:.2f} s"] if is_frame else []
    print("\t".join(map(printable, cells)))


def _summarise(labels: Counter[str], unfamiliar: int, damaged: int) -> None:
    if labels:
        tell("frames by class: " + ", ".join(f"{label} {count:,}" for label, count in labels.most_common()))
    if unfamiliar:
        tell(f"frames unlike those that the model learned from, whose class says little: {unfamiliar:,}")
    if damaged:
        tell(f"files that could not be read in full, named above: {damaged:,}")
