"""edgesift report"""

from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli.options import DataPath, ModelPath
from edgesift.cli.output import printable, tell
from edgesift.cli.unseen import unseen_images
from edgesift.files import check_writable, replacing


def command(
    model: ModelPath,
    data: DataPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="The HTML file to write.")],
) -> None:
    """Write one web page on a model's accuracy, mistakes and speed, from images that it has not seen."""
    from edgesift.images.data_files import data_files
    from edgesift.report import Origin, render_report
    from edgesift.runtime import load

    check_writable(output, model, *data_files(data))
    classifier = load(model)
    unseen = unseen_images(classifier.model, data)
    tell(f"scoring and timing on {len(unseen.images):,} images")
    origin = Origin(
        model.name,
        data.resolve().name,
        unseen.already_seen,
        len(unseen.skipped),
        sum(unseen.unknown.values()),
        data if data.is_dir() else data.parent,
    )
    page = render_report(classifier, unseen.images, origin)
    with replacing(output) as file:
        file.write(page)
    print(printable(f"{output}: open it in a web browser"))
