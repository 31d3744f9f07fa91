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

    from edgesift.images import image_files
    from edgesift.runtime import Prediction, load

    classifier = load(model)

    def classify(path: Path) -> Prediction | EdgesiftError:
        try:
            return classifier.predict(path, speed)
        except EdgesiftError as error:
            return error

    files = list(image_files(paths))
    if not files:
        raise EdgesiftError(f"there are no images in {', '.join(map(str, paths))}")
    failed = False
    with ThreadPoolExecutor(classifier.threads) as pool:
        for start in range(0, len(files), _FILES_AT_ONCE):
            batch = files[start : start + _FILES_AT_ONCE]
            for path, outcome in zip(batch, pool.map(classify, batch), strict=True):
                if isinstance(outcome, EdgesiftError):
                    failed = True
                    complain(str(outcome))
                    if as_json:
                        print_json({"path": str(path), "error": str(outcome)})
                elif as_json:
                    print_json({"path": str(path), **asdict(outcome)})
                else:
                    print(
                        printable(str(path)),
                        printable(outcome.label),
                        f"{outcome.confidence:.1%}",
                        f"exit {outcome.exit}",
                        sep="\t",
                    )
    if failed:
        raise typer.Exit(USER_MISTAKE)
