"""What `label` makes of class names and a few checks, which a set's published labels answer.

python -m benchmarks.labelling tables DATA OUT --classes NAMES [--checks 0 60 120] [--random 120] [--most N]
python -m benchmarks.labelling score TEST OUT/*.csv [--except empty] [--minutes M]
python -m benchmarks.labelling speed DATA --classes NAMES [--frames 20000]

`tables` checks through the page's own calls, for three seeds, and scores the labels left unchecked.
`score` trains on each table, unless its model is there already, and runs `eval` on the saved file.
`speed` times the first suggestions with an empty cache, and a batch of checks among many made-up frames.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from PIL import Image

from edgesift.cli.options import split_names
from edgesift.cli.output import print_table, tell
from edgesift.images import image_files
from edgesift.labelling.cache import Cache
from edgesift.labelling.classes import Classes
from edgesift.labelling.labeller import Labeller
from edgesift.labelling.web.views import Views

SEEDS = range(3)
EDGESIFT = sys.executable, "-m", "edgesift"


def unlabelled(data, folder, most=None):
    """Links to the images, in one folder. Gives their labels by name."""
    files = list(image_files([data]))
    files = [files[at] for at in np.random.default_rng(0).permutation(len(files))[:most]]
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            (folder / file.name).symlink_to(file.resolve())
    truth = {file.name: file.parent.name for file in files}
    assert len(truth) == len(files) == len(list(folder.iterdir())), "the names must differ, and OUT be new"
    return truth


def filled(folder, table, classes, encoder, cache, seed=0):
    table.unlink(missing_ok=True)
    labeller = Labeller([folder], table, Classes(split_names(classes)), cache, tell, seed)
    for _ in labeller.fill(encoder):
        pass
    return labeller


def tables(options):
    from edgesift.labelling.encoders import Encoders

    truth = unlabelled(options.data, options.out / "frames", options.most)
    encoder, scores, table = Encoders(), defaultdict(list), options.out / "labels.csv"
    plans = {"chosen": options.checks, "random": options.random}
    with closing(Cache()) as cache:
        for way, seed in ((way, seed) for way in plans for seed in SEEDS if plans[way]):
            labeller = filled(options.out / "frames", table, options.classes, encoder, cache, seed)
            views, done = Views(labeller), 0
            labels = np.array([truth[Path(path).name] for path in labeller.paths])
            shuffled = np.random.default_rng(seed).permutation(len(labels)).tolist()
            for checks in sorted(plans[way]):
                while done < checks:
                    asked = (
                        [each["id"] for each in views.grid()["frames"]]
                        if way == "chosen"
                        else shuffled[done:]
                    )
                    views.check(answers := {frame: labels[frame].item() for frame in asked[: checks - done]})
                    done += len(answers)
                shutil.copy(table, options.out / f"{way}-{checks}-{seed}.csv")
                now = labeller.current()
                right = np.array(labeller.classes.names)[now.labels] == labels
                scores[way, checks].append((right[now.checked < 0].mean(), right.mean()))
    table.unlink()
    rows = [
        (way, str(checks), *map(spread, zip(*runs, strict=True))) for (way, checks), runs in scores.items()
    ]
    print_table(("checks", "count", "unchecked labels right", "all labels right"), rows)


def score(options):
    scores = defaultdict(list)
    for table in options.tables:
        (kind, _, seed), model = table.stem.rpartition("-"), table.with_suffix(".sift")
        if not model.exists():
            minutes = ["--minutes", options.minutes] if options.minutes else []
            subprocess.run([*EDGESIFT, "train", table, "-o", model, "--seed", seed, *minutes], check=True)
        rule = ["--except", options.excepted] if options.excepted else []
        facts = json.loads(subprocess.check_output([*EDGESIFT, "eval", model, options.test, "--json", *rule]))
        forwarding = [facts["forwarding"][key] for key in ("recall", "unwanted_forwarded")] if rule else []
        scores[kind].append((facts["accuracy"], *forwarding))
    titles = "tables", "runs", "accuracy", *(("recall", "unwanted forwarded") if options.excepted else ())
    print_table(
        titles,
        [(kind, str(len(runs)), *map(spread, zip(*runs, strict=True))) for kind, runs in scores.items()],
    )


def spread(shares):
    return f"{np.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"


def speed(options):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        os.environ["XDG_CACHE_HOME"] = scratch
        rows = [*first_suggestions(options, Path(scratch)), *after_checks(options, Path(scratch))]
    print_table(("what", "result"), rows)


def first_suggestions(options, scratch):
    unlabelled(options.data, scratch / "real")
    command = [*EDGESIFT, "label", scratch / "real", "--classes", options.classes, "-o", scratch / "real.csv"]
    started, opener = time.monotonic(), build_opener(ProxyHandler({}))
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
        address, _, token = json.loads(process.stdout.readline())["page"].partition("#")
        request = Request(f"{address}grid", headers={"Authorization": f"Bearer {token}"})
        while not json.load(opener.open(request))["frames"]:
            time.sleep(0.5)
        seconds = time.monotonic() - started
        process.kill()
    spent = os.times()
    return [
        ("first suggestions", f"{seconds:.0f} s, {spent.children_user + spent.children_system:.0f} s of CPU")
    ]


class MadeUp:
    """Random features of the real width, since their values do not change the time."""

    name, side, width, batch_size = "made up", 8, 1536, 500

    def __init__(self):
        self._random = np.random.default_rng(0)

    def pictures(self, pixels):
        return self._random.standard_normal((len(pixels), self.width), np.float32) / 768**0.5

    def phrases(self, texts):
        return self.pictures(texts)[:, :768]


def after_checks(options, scratch):
    (folder := scratch / "many").mkdir()
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "BMP")
    for frame in range(options.frames):
        stamp = time.strftime("%Y%m%d_%H%M%S", time.gmtime(1.7e9 + frame // 5 * 3600 + frame % 5))
        (folder / f"{stamp}.bmp").write_bytes(picture.getvalue()[:-4] + frame.to_bytes(4))
    arguments = folder, scratch / "many.csv", options.classes, MadeUp()
    with closing(Cache()) as cache:
        labeller = filled(*arguments, cache)
        views, names = Views(labeller), labeller.classes.names

        def batch():
            started = time.perf_counter(), time.process_time()
            views.check({frame["id"]: frame["label"] for frame in views.grid()["frames"]})
            views.grid(), views.status()
            return time.perf_counter() - started[0], time.process_time() - started[1]

        rows = []
        for checks in (100, 1000):
            views.check({frame: names[frame % len(names)] for frame in range(0, 7 * checks, 7)})
            seconds, cpu = np.median([batch() for _ in range(3)], axis=0)
            rows.append((f"a batch after {checks:,} checks", f"{seconds:.2f} s, {cpu:.2f} s of CPU"))
        tracemalloc.start()
        labeller = filled(*arguments, cache)
        each = [
            size / options.frames / 1000
            for size in (tracemalloc.get_traced_memory()[0], labeller.features.values.nbytes)
        ]
    return [*rows, ("memory for a frame", "{:.1f} kB, of which {:.1f} are features".format(*each))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    writing, scoring, timing = steps = [commands.add_parser(name) for name in ("tables", "score", "speed")]
    for step, work in zip(steps, (tables, score, speed), strict=True):
        step.set_defaults(work=work)
    for step in (writing, timing):
        step.add_argument("data", type=Path)
        step.add_argument("--classes", required=True)
    writing.add_argument("out", type=Path)
    writing.add_argument("--checks", type=int, nargs="*", default=[0, 60, 120])
    writing.add_argument("--random", type=int, nargs="*", default=[120])
    writing.add_argument("--most", type=int)
    scoring.add_argument("test", type=Path)
    scoring.add_argument("tables", type=Path, nargs="+")
    scoring.add_argument("--except", dest="excepted")
    scoring.add_argument("--minutes")
    timing.add_argument("--frames", type=int, default=20_000)
    options = parser.parse_args()
    options.work(options)


if __name__ == "__main__":
    main()
