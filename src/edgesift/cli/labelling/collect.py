"""edgesift collect"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgesift.cli.output import printable, tell
from edgesift.errors import EdgesiftError, first_problem
from edgesift.files import check_writable

if TYPE_CHECKING:
    from edgesift.gateway.sources.camera.source import CameraSource


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A camera's URL, a video or a folder of videos.", show_default=False
        ),
    ],
    into: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the frames.")],
    megabytes: Annotated[float, typer.Option(help="The most that the folder's pictures may come to.")] = 500,
    hours: Annotated[float, typer.Option(help="How long to watch a camera.")] = 24,
    fps: Annotated[float, typer.Option(help="The frames to look at in each second.")] = 1,
    login_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="It holds the camera's USER:PASSWORD.")
    ] = None,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="The camera's certificate.")] = None,
) -> None:
    """Save the frames of a camera or a video that differ from one another, to label them."""
    for name, value in (("megabytes", megabytes), ("hours", hours), ("fps", fps)):
        if not 0 < value < math.inf:
            raise EdgesiftError(f"--{name} must be above 0, not {value:g}")

    from edgesift.gateway.daemon import run_until_stopped
    from edgesift.images import video_files
    from edgesift.labelling.collect import Collection, collect_camera, collect_videos

    camera = _camera(source, fps, login_file, ca_file) if "://" in source else None
    videos = [] if camera else list(filter(Path.exists, video_files([Path(source)])))
    if not camera and not videos:
        raise EdgesiftError(f"{source} is no video, no folder of videos and no URL such as rtsp://HOST/PATH")
    if into.exists() and not into.is_dir():
        raise EdgesiftError(f"cannot save frames in {into}: it is not a folder")
    into.mkdir(parents=True, exist_ok=True)
    check_writable(into / "frame.jpg")
    saved = Collection(into, megabytes * 1e6, lambda path: print(printable(str(path)), flush=True))
    if camera:
        tell(f"watching for {hours:g} hours; Ctrl-C stops sooner")
        run_until_stopped(collect_camera(camera, saved, 3600 * hours, tell))
    else:
        collect_videos(videos, saved, fps, tell)
    tell(f"saved {saved.saved:,} of {saved.seen:,} frames in {into}, {saved.bytes / 1e6:,.1f} MB")
    if saved.without_room:
        tell(f"{saved.without_room:,} others differed too, and more --megabytes would keep more of them")


def _camera(url: str, fps: float, login_file: Path | None, ca_file: Path | None) -> "CameraSource":
    from pydantic import ValidationError

    from edgesift.gateway.sources.camera.source import CameraSource
    from edgesift.gateway.sources.settings import CameraSettings

    fields: dict[str, object] = {"name": "camera", "url": url, "fps": fps, "ca_file": ca_file}
    if login_file:
        login = login_file.read_text("utf-8-sig", "replace").strip("\r\n")
        fields["username"], _, fields["password"] = login.partition(":")
    try:
        return CameraSource(CameraSettings.model_validate(fields))
    except ValidationError as error:
        raise EdgesiftError(first_problem(error)) from None
