"""`send` and `receive`, against a real `serve`."""

import errno
import json
import os
import shutil
import socket
import stat
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from edgesift.cli import run
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.client import upload
from edgesift.gateway.client.download import save_frame
from edgesift.inbox import read_inbox
from tests.gateway.support import EDGESIFT, Served, dated, eventually, grey, padded, picture


@pytest.fixture
def edgesift(served, capsys):
    def call(command, *arguments):
        status = run([command, served.url, "--token-file", str(served.state / "token"), *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return call


def contents(folder):
    return sorted(path.read_bytes() for path in folder.glob("[!.]*"))


def subscriptions(served):
    return served.call("GET", "/v1/subscriptions").json["subscriptions"]


def test_wanted_frames_go_from_one_folder_to_another(edgesift, served, tmp_path):
    photos, inbox = tmp_path / "photos", tmp_path / "new" / "inbox"
    (photos / "deeper").mkdir(parents=True)
    wanted = [padded(1000, seed) for seed in range(70)] + [picture("fox", "cat", "cat", kind="JPEG")]
    for number, image in enumerate([*wanted, picture("dog", "cat", "cat")]):
        (photos / "deeper" / f"{number:02}.png").write_bytes(image)
    receive = ("receive", "--want", "cat, fox", "--speed", "fast", "--into", inbox, "--once", "--json")
    assert edgesift(*receive)[:2] == (0, [])

    status, out, err = edgesift("send", photos, "--source", "a+b #1", "--json")
    lines = [json.loads(line) for line in out]
    assert (status, err) == (0, [])
    assert [line["path"] for line in lines] == sorted(map(str, photos.rglob("*.png")))
    assert [(line["label"], len(line["forwarded_to"])) for line in lines[-3:]] == [
        ("cat", 1),
        ("fox", 1),
        ("dog", 0),
    ]

    status, out, _ = edgesift(*receive)
    assert status == 0
    assert {(line["id"], line["source"]) for line in map(json.loads, out)} == {
        (line["id"], "a+b #1") for line in lines[:-1]
    }
    assert contents(inbox) == sorted(wanted)
    assert len(list(inbox.glob("*_a-b-1_fox_*.jpg"))) == 1
    assert [subscription["backlog"] for subscription in subscriptions(served)] == [0]


def test_receive_keeps_a_recall_by_default_and_passes_on_every_term(edgesift, served, tmp_path):
    receive = ("receive", "--into", tmp_path, "--once", "--audit", "1", "--want", "cat")
    assert "cat, at a recall of 0.95" in edgesift(*receive)[2][0]
    for level, captured in (72, 0), (200, 60):
        served.call("POST", f"/v1/frames?captured={captured}", grey(level))
    names = [Path(path).name.rsplit("_", 1)[0] for path in sorted(edgesift(*receive)[1])]
    assert names == ["19700101T000000Z_default_dog", "19700101T000100Z_default_fox_audit"]

    fields = {"recall": 0.9, "quiet_seconds": 2.5, "bytes_per_hour": 9000, "reduce_to": 64, "keep_newest": 7}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    assert edgesift(*receive[:-2], "--replace", "--except", "dog", "--skip-unchanged", *flags)[0] == 0
    expected = fields | {"except": ["dog"], "pooled": True, "skip_unchanged": True}
    assert subscriptions(served)[0].items() >= expected.items()
    assert [(each.reason, each.audit_rate) for each in read_inbox(tmp_path).values()] == [
        ("matched", None),
        ("audit", 1),
    ]

    for flags, expected in (
        (
            "--want=cat --context-seconds=2 --crop --speed=auto",
            {"context_seconds": 2, "crop": True, "speed": "auto"},
        ),
        (
            "--state --model=default --sources=default",
            {"state": True, "model": "default", "sources": ["default"]},
        ),
    ):
        assert edgesift(*receive[:-4], "--replace", *flags.split())[0] == 0
        assert subscriptions(served)[0].items() >= expected.items()


def test_a_token_is_added_listed_and_revoked(edgesift, served):
    status, (token,), _ = edgesift("token", "--add", "porch", "--role", "sender")
    assert status == 0
    assert served.call("POST", "/v1/frames", picture(), Authorization=f"Bearer {token}").status == 202
    assert [line.split() for line in edgesift("token")[1]] == [["name", "role"], ["porch", "sender"]]
    assert edgesift("token", "--revoke", "porch")[0] == 0
    assert served.call("POST", "/v1/frames", picture(), Authorization=f"Bearer {token}").status == 401
    assert edgesift("token", "--revoke", "porch")[0] == edgesift("token", "--add", "porch")[0] == 2


def test_send_finishes_the_good_files_and_then_fails(edgesift, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "words.jpg").write_text("words")
    (tmp_path / "good\x1b.png").write_bytes(picture("fox"))
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(2**30)
    names = ("empty", "words.jpg", "missing.jpg", "huge.png", "good\x1b.png")
    status, out, err = edgesift("send", *(tmp_path / name for name in names))
    assert (status, out) == (2, [f"{tmp_path}/good\\x1b.png\tfox\t-"])
    for line, name, cause in zip(
        err, names[:4], ("no images", "not an image", "No such", "32 MiB"), strict=True
    ):
        assert name in line and cause in line


def test_a_video_is_sent_once_as_frames_with_their_times(edgesift, served, tmp_path):
    from tests.images.videos import write_video

    video = write_video(tmp_path / "clip.mp4", 21, metadata={"creation_time": "2024-05-01T06:00:00Z"})
    receive = ("receive", "--want", "cat", "--once", "--json", "--into", tmp_path / "inbox")
    edgesift(*receive)
    for _ in range(2):
        status, out, _ = edgesift("send", video, "--json", "--fps", 2)
        assert (status, [json.loads(line)["offset"] for line in out]) == (0, [0, 0.5, 1, 1.5, 2])
    times = sorted(datetime.fromisoformat(json.loads(line)["captured"]) for line in edgesift(*receive)[1])
    start = datetime(2024, 5, 1, 6, tzinfo=UTC)
    assert [(time - start).total_seconds() for time in times] == [0, 0.5, 1, 1.5, 2]


def test_a_card_is_sent_once_from_wherever_it_is_mounted_and_a_bad_video_is_named(edgesift, served, tmp_path):
    card = tmp_path / "card"
    for day in 1, 2:
        (card / f"10{day}").mkdir(parents=True)
        (card / f"10{day}" / "IMG_1.JPG").write_bytes(dated(f"2024:05:0{day} 06:00:00", "+00:00"))
    (card / "102" / "IMG_2.MP4").write_bytes(b"a film")
    receive = ("receive", "--want", "cat", "--once", "--json", "--into")
    edgesift(*receive, tmp_path / "first")
    status, out, (complaint,) = edgesift("send", card)
    assert (status, len(out)) == (2, 2) and "IMG_2.MP4: " in complaint and complaint.count("IMG_2") == 1
    frames = sorted(
        (each["captured"], each["original_path"])
        for each in map(json.loads, edgesift(*receive, tmp_path / "first")[1])
    )
    assert frames == [(f"2024-05-0{day}T06:00:00Z", f"{card}/10{day}/IMG_1.JPG") for day in (1, 2)]

    edgesift(*receive, tmp_path / "second")
    copy = shutil.copytree(card, tmp_path / "copy", copy_function=shutil.copy)
    edgesift("send", copy)
    assert [each["backlog"] for each in subscriptions(served)] == [0, 2]
    edgesift("send", copy, "--again")
    assert [each["backlog"] for each in subscriptions(served)] == [2, 4]


def test_a_wrong_token_or_no_gateway_is_one_line(served, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(upload, "FIRST_PAUSE_SECONDS", 0)
    (tmp_path / "token").write_text("wrong")
    (tmp_path / "cat.png").write_bytes(picture())
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        for url, cause in [(served.url, "token"), (f"127.0.0.1:{not_listening.getsockname()[1]}", "refused")]:
            for command in (
                ["send", url, *[tmp_path / "cat.png"] * 9],
                ["receive", url, "--want=cat", "--into", tmp_path],
            ):
                assert run([*map(str, command), "--token-file", str(tmp_path / "token")]) == 2
                (line,) = capsys.readouterr().err.splitlines()
                assert cause in line


def test_the_local_token_is_found(served, local_state, tmp_path):
    local_state.mkdir()
    for name in ("token", "address"):
        shutil.copy(served.state / name, local_state)
    (tmp_path / "cat.png").write_bytes(picture())
    assert run(["send", served.url, str(tmp_path / "cat.png")]) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--want", "cat", "--hold-back", "cat"], "both wanted and held back"),
        (["--want", "cat", "--recall", "0.9", "--speed", "fast"], "do not go with"),
        ([], "either --want or --except"),
        (["--want", 'cat,"owl, barn"'], "no class 'owl, barn'"),
        (["--want", " , "], "at least one class"),
        (["--want", "cat", "--name", "../up"], "name must be"),
        (["--want", "cat", "--into", __file__], "not a folder"),
    ],
)
def test_a_mistake_in_receive_leaves_no_subscription(edgesift, served, tmp_path, arguments, cause):
    status, _, (line,) = edgesift("receive", "--once", "--into", tmp_path, *arguments)
    assert (status, subscriptions(served)) == (2, [])
    assert cause in line


def test_receive_changes_a_subscription_only_when_told_to(edgesift, served, tmp_path):
    def receive(folder, *arguments):
        return edgesift("receive", "--once", "--into", tmp_path / folder / "inbox", "--want", *arguments)

    assert receive("mine", "cat")[0] == receive("yours", "cat")[0] == 0
    status, _, (line,) = receive("mine", "dog")
    assert status == 2 and "--replace" in line
    assert [subscription["classes"] for subscription in subscriptions(served)] == [["cat"], ["cat"]]
    assert receive("mine", "dog", "--replace")[0] == 0
    assert sorted(subscription["classes"] for subscription in subscriptions(served)) == [["cat"], ["dog"]]


@pytest.mark.parametrize("is_failing", [stat.S_ISREG, stat.S_ISDIR])
def test_a_frame_that_could_not_be_synced_is_not_acknowledged(
    edgesift, served, tmp_path, monkeypatch, is_failing
):
    def fsync(descriptor):
        if is_failing(os.fstat(descriptor).st_mode):
            raise OSError(errno.ENOSPC, "No space left on device")

    served.call("PUT", "/v1/subscriptions/cats", {"classes": ["cat"]})
    served.call("POST", "/v1/frames", picture())
    receive = ("receive", "--want", "cat", "--name", "cats", "--into", tmp_path, "--once")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, _, err = edgesift(*receive)
    assert status == 2 and "No space left" in err[-1]
    assert subscriptions(served)[0]["backlog"] == 1
    assert edgesift(*receive)[0] == 0
    assert contents(tmp_path) == [picture()]


@pytest.mark.parametrize("text", ["../../up", "/etc/cron.d/x", "..", "a\\b:c\0", "\x1b[2J", "鳥" * 500, ""])
def test_a_saved_frame_stays_in_its_folder_and_replaces_nothing(tmp_path, text):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    frame = Delivery(
        id="1" * 64, label=text, source=text, confidence=1, exit=0, received=datetime.now(UTC), size=1
    )
    first, second, again = (save_frame(inbox, frame, picture(label)) for label in ("cat", "dog", "cat"))
    assert first == again and first.name.isprintable()
    assert (first.read_bytes(), second.read_bytes()) == (picture("cat"), picture("dog"))
    first.unlink()
    first.symlink_to(tmp_path / "outside")
    third = save_frame(inbox, frame, picture("fox"))
    assert set(tmp_path.rglob("*")) == {inbox, first, second, third}


def test_receive_rides_out_a_gateway_restart(model_file, tmp_path):
    state, inbox = tmp_path / "state", tmp_path / "inbox"
    images = sorted(padded(1000, seed) for seed in range(2))
    with Served(model_file, state) as served:
        command = [
            *EDGESIFT,
            "receive",
            served.url,
            "--want=cat",
            "--into",
            inbox,
            "--token-file",
            state / "token",
        ]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as receiver:
            try:
                assert receiver.stderr.readline().startswith("subscribed")
                assert receiver.stderr.readline().startswith("its rule forwards 95% of 'cat'")
                assert receiver.stderr.readline().startswith("expect about")
                served.call("POST", "/v1/frames", images[0])
                eventually(lambda: contents(inbox) == images[:1])
                served.process.kill()
                assert "trying again" in receiver.stderr.readline()
                with Served(model_file, state, served.listen) as restarted:
                    restarted.call("POST", "/v1/frames", images[1])
                    eventually(lambda: subscriptions(restarted)[0]["backlog"] == 0)
                    assert receiver.stderr.readline() == "the gateway is back\n"
                    receiver.terminate()
                    assert receiver.wait(30) == 0
                assert receiver.stderr.read() == ""
            finally:
                receiver.kill()
    assert contents(inbox) == images
