"""Finding the frames to label: in folders, videos and tables, with any labels that they have already."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from edgesift.errors import DataError, ImageError
from edgesift.images import image_files, video_files
from edgesift.images.capture import time_in_name
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.csv import YES
from edgesift.images.readers.folders import read_folders
from edgesift.images.readers.index import Part
from edgesift.images.readers.stills import save_still
from edgesift.images.readers.table import locate, path_cell
from edgesift.images.video import video_frames
from edgesift.labelling.cache import Cache, key_of, version_of
from edgesift.labelling.label_file import LabelFile, Row, identity
from edgesift.labelling.novelty import THUMBNAIL, KeptFrames

_CARD_FOLDER = re.compile(r"DCIM|[1-9]\d\d[0-9A-Z_]{5}")


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and not path.is_dir()


def find_frames(
    sources: Sequence[Path], table: Path, classes: Iterable[str], cache: Cache, tell: Callable[[str], None]
) -> dict[str, Row]:
    """A row for each frame, by its `identity`. With no `classes`, every subfolder is one."""
    for source in sources:
        if not source.exists():
            raise DataError(f"{shown(source)} does not exist")
    found: dict[str, Row] = {}

    def add(path: str | Path, cells: Row) -> None:
        if re.search(r"[\r\n]|\s$", cell := path_cell(table, path)):
            tell(f"skipped {shown(path)}: a table cannot hold that name")
        else:
            found.setdefault(identity(str(path)), {}).update(cells, path=cell)

    known = {name.lower() for name in classes}
    for source in sources:
        if is_table(source):
            (other := LabelFile(source)).read()
            for row in other.rows.values():
                add(locate(str(source.parent), row["path"]), row)
            continue
        for path in image_files([source]):
            add(path, {})
        for video in video_files([source]):
            for path in _stills(video, table, cache, tell):
                add(path, {})
        if labelled := dict(_in_class_folders(source, known)):
            tell(f"{len(labelled):,} frames are in class folders of {shown(source)}, and count as checked")
            for name, cells in labelled.items():
                add(name, cells)
    return found


def _in_class_folders(folder: Path, known: set[str]) -> Iterator[tuple[str, Row]]:
    with suppress(DataError):  # It is no folder of classes.
        for example in read_folders(folder).examples:
            name = example.label
            if name.lower() in known if known else not (_CARD_FOLDER.fullmatch(name) or time_in_name(name)):
                split = {} if example.part == Part.TRAIN else {"split": example.part.name.lower()}
                yield example.name, {"label": name, "confidence": "1", "checked": YES, **split}


def _stills(video: Path, table: Path, cache: Cache, tell: Callable[[str], None]) -> list[Path]:
    """Of a frame a second, those that differ. A later run finds them without decoding the video."""
    paths: list[Path] = []
    kept = KeptFrames()
    try:
        key = key_of("stills", version_of(video), str(table.absolute()), str(table))
        earlier = [Path(name) for name in json.loads(cache.get(key) or "[]")]
        if earlier and all(path.exists() for path in earlier):
            return earlier
        tell(f"reading {shown(video)}")
        for frame in video_frames(video):
            if kept.novelty(thumbnail := frame.pixels(THUMBNAIL)) > 1:
                kept.add(thumbnail)
                paths.append(save_still(table, video, frame.offset, frame.picture(), frame.captured))
        cache.put({key: json.dumps(list(map(str, paths))).encode()})
    except ImageError as error:
        tell(f"skipped {'the rest of ' * bool(paths)}{error}")
    except FileNotFoundError as error:
        tell(f"skipped {shown(video)}: {error.strerror}")
    return paths
