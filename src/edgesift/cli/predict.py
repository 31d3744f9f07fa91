"""edgesift predict"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli import USER_MISTAKE
from edgesift.cli.options import AsJson, ModelPath, SpeedOption
from edgesift.cli.output import complain, print_json, printable
from edgesift.errors import EdgesiftError

_FILES_AT_ONCE = 256


def command(
    model: ModelPath,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")],
    speed: SpeedOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Classify images."""
    from concurrent.futures import ThreadPoolExecutor

    from edgesift.images import image_files, video_files
    from edgesift.runtime import Prediction, load

    classifier = load(model)

    def classify(path: Path) -> Prediction | EdgesiftError:
        try:
            return classifier.predict(path, speed)
        except EdgesiftError as error:
            return error

    def refuse(path: Path, reason: str) -> None:
        complain(reason)
        if as_json:
            print_json({"path": str(path), "error": reason})

    files, videos = list(image_files(paths)), list(video_files(paths))
    if not files and not videos:
        raise EdgesiftError(f"there are no images in {', '.join(map(str, paths))}")
    failed = bool(videos)
    with ThreadPoolExecutor(classifier.threads) as pool:
        for start in range(0, len(files), _FILES_AT_ONCE):
            batch = files[start : start + _FILES_AT_ONCE]
            for path, outcome in zip(batch, pool.map(classify, batch), strict=True):
                if isinstance(outcome, EdgesiftError):
                    failed = True
                    refuse(path, str(outcome))
                elif as_json:
                    print_json({"path": str(path), **asdict(outcome)})
                else:
                    cells = [str(path), outcome.label, f"{outcome.confidence:.1%}", f"exit {outcome.exit}"]
                    if outcome.unfamiliar:
                        cells.append("unfamiliar")
                    print(*map(printable, cells), sep="\t")
    for path in videos:
        refuse(path, f"{path}: not classified, since predict does not read videos")
    if failed:
        raise typer.Exit(USER_MISTAKE)
