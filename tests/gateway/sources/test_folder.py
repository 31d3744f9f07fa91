"""The watched folder."""

import asyncio
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES
from edgesift.gateway.sources.folder import seen_files, watcher
from edgesift.gateway.sources.folder.seen_files import File, SeenFiles
from tests.gateway.peers import Recorder, running, source_of, until
from tests.gateway.support import in_loop, picture

CAT, DOG, FOX = (picture(label, kind="JPEG") for label in ("cat", "dog", "fox"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def watching(folder, ingest=None, **table):
    return running(
        ingest, folder.parent / "state", **{"kind": "folder", "path": folder, "settle": 0.01} | table
    )


def put(path, data, modified=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if modified:
        os.utime(path, (modified, modified))


async def sweeps(ingest):
    """Wait until the source has had time to take all that it would."""
    count = len(ingest.statuses)
    await until(lambda: len(ingest.statuses) >= count + 3)


@in_loop
async def test_images_are_taken_oldest_first_and_all_else_is_left_alone(folder):
    put(folder / "z.JPG", CAT, 1000)
    put(folder / "2026" / "05 #1" / os.fsdecode(b"\xff\n.jpeg"), DOG, 2000)
    put(folder / "a.png", FOX, time.time() + 9999)
    for litter in ".a.jpg", "._z.JPG", "a.jpg.part", "a.tmp", "clip.mp4", "@eaDir/a.jpg", ".trash/a.jpg":
        put(folder / litter, CAT)
    put(folder.parent / "private" / "secret.jpg", CAT)
    (folder / "link.jpg").symlink_to(folder.parent / "private" / "secret.jpg")
    (folder / "linked").symlink_to(folder.parent / "private")
    os.mkfifo(folder / "pipe.jpg")
    before = sorted(folder.rglob("*"))
    async with watching(folder) as ingest:
        await sweeps(ingest)
    assert (ingest.images, ingest.problems) == ([CAT, DOG, FOX], "")
    assert [frame.modified for frame in ingest.frames] == [
        1000,
        2000,
        pytest.approx(time.time() + 9999, abs=30),
    ]
    assert [frame.path for frame in ingest.frames] == ["z.JPG", "2026/05 #1/\\xff\n.jpeg", "a.png"]
    assert sorted(folder.rglob("*")) == before


@in_loop
async def test_a_timer_that_ends_early_lets_no_file_overtake_another(folder, monkeypatch):
    sleep, is_over = asyncio.sleep, watcher._Wait.is_over
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(seconds / 2))
    monkeypatch.setattr(watcher._Wait, "is_over", lambda wait: (is_over(wait), time.sleep(0.1))[0])
    put(folder / "a.jpg", CAT, 1000)
    put(folder / "b.jpg", DOG, 2000)
    async with watching(folder) as ingest:
        await until(lambda: len(ingest.frames) == 2)
    assert ingest.images == [CAT, DOG]


@in_loop
async def test_a_file_is_taken_once_through_restarts_renames_and_remounts(folder):
    put(folder / "a.jpg", CAT, 1000)
    put(folder / "twin.jpg", CAT, 1000)
    async with watching(folder) as first:
        await until(lambda: len(first.frames) == 2)
        (folder / "old").mkdir()
        (folder / "a.jpg").rename(folder / "old" / "b.jpg")
        (folder / "twin.jpg").chmod(0o600)
        await sweeps(first)
    unmounted = folder.rename(folder.parent / "unmounted")
    async with watching(folder) as second:
        await until(lambda: "No such file" in second.problems)
        shutil.copytree(unmounted, folder)
        put(folder / "new.jpg", DOG)
        await sweeps(second)
        put(folder / "new.jpg", FOX)
        await sweeps(second)
    assert (first.images, second.images) == ([CAT, CAT], [DOG, FOX])
    assert first.frames[0].key != first.frames[1].key


@pytest.mark.parametrize("image", [CAT, picture()], ids=["jpeg", "png"])
@pytest.mark.parametrize("preallocates", [False, True])
@in_loop
async def test_an_upload_that_stalls_is_taken_only_when_whole(folder, image, preallocates):
    async with watching(folder, delete=True) as ingest:
        with (folder / "a.jpg").open("wb", buffering=0) as upload:
            upload.truncate(len(image) if preallocates else 0)
            for piece in b"", image[:-20], image[-20:-1]:
                upload.write(piece)
                await sweeps(ingest)
            assert not ingest.frames and "a.jpg: it is cut off" in ingest.statuses[-1][1]
            upload.write(image[-1:])
        await sweeps(ingest)
    assert (ingest.images, ingest.bad, ingest.statuses[-1]) == ([image], 0, (True, ""))


@in_loop
async def test_a_file_without_an_end_mark_must_rest_longer(folder, monkeypatch):
    monkeypatch.setattr(watcher, "UNKNOWN_ENDING_SECONDS", 0.5)
    async with watching(folder) as ingest:
        put(folder / "a.jpg", CAT + b"half a")
        await sweeps(ingest)
        put(folder / "a.jpg", CAT + b"half a clip")
        written = time.time()
        await until(lambda: ingest.frames)
    assert ingest.images == [CAT + b"half a clip"] and ingest.frames[0].at - written >= 0.5


@in_loop
async def test_a_file_that_changes_while_it_settles_is_not_read(folder):
    put(folder / "a.jpg", CAT, 1000)
    async with watching(folder, settle=0.2) as ingest:
        await until(lambda: ingest.statuses)
        put(folder / "a.jpg", CAT + bytes(9))
        await until(lambda: ingest.frames)
    assert ingest.images == [CAT + bytes(9)]


@in_loop
async def test_only_files_that_were_accepted_are_deleted(folder, monkeypatch):
    monkeypatch.setattr(watcher, "UNKNOWN_ENDING_SECONDS", 0)
    put(folder / "words.jpg", b"words", 1000)
    put(folder / "huge.jpg", CAT)
    os.truncate(folder / "huge.jpg", MAX_FRAME_BYTES + 1)
    async with watching(folder, delete=True) as ingest:
        await sweeps(ingest)
        assert ingest.statuses[-1] == (True, "huge.jpg: it is over the limit of 32 MiB (and 1 more)")
        ingest.is_full = True
        put(folder / "a.jpg", CAT)
        await until(lambda: ingest.refusals)
        put(folder / "a.jpg", DOG, 2000)
        ingest.is_full = False
        await sweeps(ingest)
    assert (ingest.images, ingest.bad) == ([CAT, DOG], 1)
    assert sorted(path.name for path in folder.iterdir()) == ["huge.jpg", "words.jpg"]


@in_loop
async def test_a_file_whose_frame_was_not_yet_safe_comes_again_under_the_same_key(folder):
    put(folder / "a.jpg", CAT)
    async with watching(folder, Recorder(delay=60), delete=True) as stuck:
        await until(lambda: stuck.frames)
    async with watching(folder) as ingest:
        await until(lambda: ingest.frames)
    assert ingest.frames[0].key == stuck.frames[0].key


@in_loop
async def test_a_record_of_seen_files_from_a_newer_release_is_refused(folder):
    async with watching(folder) as ingest:
        await until(lambda: ingest.connected)
    [path] = folder.parent.glob("state/folders/*.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    async with watching(folder) as ingest:
        await until(lambda: "newer release" in ingest.problems)


def test_the_record_forgets_only_files_long_gone_from_a_folder_in_use(tmp_path, monkeypatch):
    staying, leaving = File(1, "a.jpg", 1, 1, 1), File(2, "b.jpg", 2, 2, 2)
    with closing(SeenFiles(tmp_path / "seen_files.sqlite")) as book:
        book.add(staying)
        book.add(leaving)
        start = time.time()
        for day, files, new in [
            (40, [], []),
            (41, [staying, leaving], []),
            (70, [staying], []),
            (72, [staying], []),
            (72, [staying, leaving], [leaving]),
        ]:
            monkeypatch.setattr(time, "time", lambda day=day: start + day * seen_files.DAY)
            assert book.not_taken(files) == new


@in_loop
async def test_a_check_counts_the_images_and_writes_nothing(tmp_path):
    source = source_of(tmp_path / "state", kind="folder", path=tmp_path / "in")
    with pytest.raises(EdgesiftError, match="No such file"):
        await source.check()
    (tmp_path / "in" / "day").mkdir(parents=True)
    for name in "a.jpg", "day/b.png", "notes.txt":
        (tmp_path / "in" / name).touch()
    assert await source.check() == "a folder with 2 images"
    assert not (tmp_path / "state").exists()
