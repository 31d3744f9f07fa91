import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import open_data, preprocess
from edgesift.images.decode import store, workers
from edgesift.preprocessing import Preprocessing
from tests.images.samples import SMALL, fill, save, scene


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(store, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def started(monkeypatch):
    """Decode in two processes, however few the files and cores. Lists the processes."""
    processes, start = [], subprocess.Popen

    def record(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(workers, "_FILES_FOR_PROCESSES", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", record)
    return processes


def test_a_large_set_stays_out_of_memory_leaves_no_file_and_is_never_stale(tmp_path, on_disk):
    data, settings = open_data(fill(tmp_path / "data", {"a": 200})), Preprocessing(256, 256)
    data.for_evaluation(settings)
    save(tmp_path / "data/a/0007.png", scene(999))
    tracemalloc.start()
    images, _ = data.for_evaluation(settings)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 200 * 256 * 256 * 3 / 10
    assert np.array_equal(images.pixels([7, 199]), [preprocess(scene(seed), settings) for seed in (999, 199)])
    assert list(on_disk.iterdir()) == []


@pytest.mark.parametrize("has_home", [False, True])
def test_a_user_who_can_have_no_cache_folder_still_reads_a_large_set(
    tmp_path, on_disk, monkeypatch, has_home
):
    on_disk.write_text("a file")
    monkeypatch.setattr(store, "cache_folder", lambda: on_disk if has_home else None)
    images, _ = open_data(fill(tmp_path / "data", {"a": 1})).for_evaluation(SMALL)
    assert np.array_equal(images.pixels([0]), [scene(0)])


def test_a_cache_folder_without_room_is_named(tmp_path, on_disk, monkeypatch):
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    with pytest.raises(DataError, match=r"decoded images in .*cache"):
        open_data(fill(tmp_path / "data", {"a": 1})).for_evaluation(SMALL)


def test_processes_keep_the_order_report_progress_and_end(tmp_path, started):
    (fill(tmp_path, {"a": 150}) / "a/0100.png").write_bytes(b"")
    steps = []
    images, skipped = open_data(tmp_path).for_evaluation(SMALL, lambda *step: steps.append(step))
    assert np.array_equal(images.pixels(slice(None)), [scene(seed) for seed in range(150) if seed != 100])
    assert skipped == [f"{tmp_path}/a/0100.png: empty file"]
    assert steps == sorted(steps) and steps[-1] == (150, 150)
    assert [process.poll() is not None for process in started] == [True, True]


def test_an_interrupt_ends_the_processes(tmp_path, started):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_data(fill(tmp_path, {"a": 50})).for_evaluation(SMALL, interrupt)
    assert [process.poll() is not None for process in started] == [True, True]


def test_a_process_that_dies_is_reported(tmp_path, started):
    with pytest.raises(DataError, match="a decoder crashed"):
        open_data(fill(tmp_path, {"a": 50})).for_evaluation(SMALL, lambda *_: started[0].kill())


def test_a_script_needs_no_main_guard(tmp_path):
    fill(tmp_path / "data", {"a": 20, "b": 20})
    (tmp_path / "script.py").write_text(
        "from edgesift.images import open_data\n"
        "from edgesift.images.decode import workers\n"
        "from edgesift.preprocessing import Preprocessing\n"
        "workers._FILES_FOR_PROCESSES, workers.usable_cores = 1, lambda: 2\n"
        "print(len(open_data('data').split(Preprocessing(8, 8)).train))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("28\n", "")
