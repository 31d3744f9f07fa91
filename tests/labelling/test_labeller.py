import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC

import numpy as np
import pytest

from edgesift.errors import DataError, EdgesiftError
from edgesift.images import open_data
from edgesift.images.readers.table import write_table
from edgesift.inbox import InboxFrame, record_reason
from tests.images.samples import SMALL
from tests.labelling.support import Colours, answer, labelling, name_of, rows_of, write_frames


def accuracy(table, shots, renamed=str):
    return np.mean([row["label"] == renamed(shots[name_of(row)].label) for row in rows_of(table)])


def checked(table):
    return {name_of(row): row["label"] for row in rows_of(table) if row["checked"]}


def test_names_alone_give_a_table_of_guesses(card, table):
    with labelling([card[0]], table):
        rows = rows_of(table)
    assert len(rows) == 150 and accuracy(table, card[1]) > 0.95
    assert all(not row["checked"] and 0 < float(row["confidence"]) < 1 for row in rows)
    assert [row["picked"] for row in rows[:20]].count("random") == 6


def test_names_that_mislead_give_way_to_a_few_checks(card, table):
    renamed = {"deer": "gate open", "fox": "gate shut", "empty": "no gate at all"}.get
    with labelling([card[0]], table, ["gate open", "gate shut", "no gate at all"]) as views:
        assert accuracy(table, card[1], renamed) < 0.5
        answer(views, card[1], 2, renamed)
    assert len(checked(table)) <= 24 and accuracy(table, card[1], renamed) > 0.95


def test_training_holds_out_the_random_checks_and_keeps_the_chosen_ones(card, table):
    with labelling([card[0]], table) as views:
        while "stopped helping" not in (advice := " ".join(views.status()["advice"])):
            answer(views, card[1])
    assert "picked at random: probably" in advice and len(checked(table)) < 120
    picked = {name_of(row): row["picked"] for row in rows_of(table) if row["checked"]}
    assert list(picked.values()).count("random") >= 30
    splits = open_data(table).split(SMALL)
    assert (
        len(splits.calibration) + len(splits.test)
        == list(picked.values()).count("random")
        > 0.2 * len(picked)
    )
    assert np.count_nonzero(splits.train.confidence == 1) == list(picked.values()).count("chosen")
    assert len(splits.train) == 105


def test_checks_can_begin_early_and_no_feature_is_worked_out_twice(card, table, tmp_path):
    encoder = Colours()
    encoder.name = "for this test alone"
    with labelling([card[0]], table, encoder=encoder, steps=1) as views:
        assert "16 of 150" in views.status()["progress"]
        answer(views, card[1])
    early = checked(table)
    with labelling([card[0]], table, (), encoder):
        assert early and checked(table) == early and len(rows_of(table)) == 150
    with labelling([shutil.copytree(card[0], tmp_path / "moved")], tmp_path / "new.csv", encoder=encoder):
        assert encoder.seen == 150


def test_a_spreadsheets_edits_are_kept_while_the_page_is_open(card, table):
    with labelling([card[0]], table) as views:
        first, second, third, *rest = rows_of(table)
        first |= {"label": "FOX", "checked": "WAHR", "confidence": "0,5", "Notes": "=1+1"}
        second |= {"label": "badger", "checked": "x"}
        gone = {"path": "gone.png", "label": "deer", "checked": "Yes"}
        write_table(table, [*first], [*rest, third | {"label": "", "checked": "x"}, gone, second, first], ";")
        answer(views, card[1])
        assert "badger" in [each["name"] for each in views.status()["classes"]]
    kept = {name_of(first): "fox", name_of(second): "badger", name_of(third): "", "gone.png": "deer"}
    assert checked(table).items() > kept.items()
    assert ";'=1+1" in table.read_text()


def test_a_table_that_cannot_be_read_is_never_written_over(card, table):
    with labelling([card[0]], table) as views:
        frame = views.grid()["frames"][0]
        table.write_text(text := "path,label,checked\na.png,fox,perhaps\n")
        with pytest.raises(DataError, match="line 2: checked must be"):
            views.check({frame["id"]: "fox"})
    assert table.read_text() == text


def test_two_commands_on_one_table_keep_each_others_work(card, table):
    names = sorted(card[1])
    with (
        labelling([card[0]], table) as one,
        labelling([card[0]], table) as other,
        ThreadPoolExecutor() as pool,
    ):
        list(pool.map(lambda at: (one, other)[at % 2].check({at: "fox"}), range(10)))
        assert checked(table) == dict.fromkeys(names[:10], "fox")
        one.check({20: "fox", 21: "fox", 22: None})
        other.check({21: "deer"})
        assert [frame["id"] for frame in one.undo()["frames"]] == [20, 21, 22]
    assert checked(table) == dict.fromkeys(names[:10], "fox") | {names[21]: "deer"}
    assert "skipped" not in table.read_text()


def test_a_skipped_frame_is_not_asked_about_again(card, table):
    with labelling([card[0]], table) as views:
        skipped = views.grid()["frames"][0]
        views.check({skipped["id"]: None})
    with labelling([card[0]], table) as views:
        while views.grid()["frames"]:
            answer(views, card[1])
    assert set(card[1]) - set(checked(table)) == {name_of(skipped)}


def test_wrong_labels_in_class_folders_come_first(card, table, tmp_path):
    wrong = dict(zip(list(card[1])[3::50], ("fox", "deer", "fox"), strict=True))
    for name, shot in card[1].items():
        (folder := tmp_path / "sorted" / wrong.get(name, shot.label)).mkdir(parents=True, exist_ok=True)
        shutil.copy(card[0] / name, folder)
    with labelling([tmp_path / "sorted"], table, ()) as views:
        assert len(checked(table)) == 150
        assert {name_of(row): row["suggested"] for row in rows_of(table)[:3]} == dict.fromkeys(wrong, "empty")
        assert "looks like empty" in views.grid()["frames"][0]["note"]
        answer(views, card[1], 2)
    with labelling([tmp_path / "sorted"], table, ()) as views:
        assert accuracy(table, card[1]) == 1 and not views.grid()["frames"]
    assert len(open_data(table).split(SMALL).validation)


def test_a_cards_folders_are_no_classes(table, tmp_path):
    for folder in ("100MEDIA", "2025-05-01"):
        write_frames(tmp_path / "DCIM" / folder, 1)
    with pytest.raises(DataError, match="at least 2 classes"), labelling([tmp_path / "DCIM"], table, ()):
        pass


def test_a_damaged_frame_is_named_and_videos_and_tables_are_read(card, table, tmp_path):
    from tests.images.videos import write_video

    (folder := tmp_path / "in").mkdir()
    for name in ("bad.jpg", "bad.mp4"):
        (folder / name).write_bytes(b"\xff\xd8\xff")
    write_video(folder / "clip.mp4")
    name = next(iter(card[1]))
    (other := tmp_path / "other.csv").write_text(f"path,label\n{card[0] / name},Fox\n")
    with labelling([folder, other], table, told=(told := [])):
        assert [sum(bad in line for line in told if "skipped" in line) for bad in ("bad.jpg", "bad.mp4")] == [
            1,
            1,
        ]
    assert checked(table) == {name: "fox"}
    assert len(open_data(table)) == 1 + len(list(tmp_path.glob("labels-frames/clip_*/*.jpg"))) > 2


def test_an_inboxs_audits_come_first_and_imply_a_recall(card, table, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    foxes, empties = (
        [name for name, shot in card[1].items() if shot.label == kind] for kind in ("fox", "empty")
    )
    shots, audits = {}, [*foxes[:2], *empties[:4]]
    for name in {*foxes[:14], *audits}:
        shot, why = card[1][name], ("audit", 0.5) if name in audits else ()
        frame = InboxFrame(shot.time.replace(tzinfo=UTC), "gate", "fox", str(shot.number), *why)
        record_reason(inbox, frame)
        shots[shutil.copy(card[0] / name, inbox / f"{frame.stem}.png").name] = shot
    with labelling([card[0], inbox], table) as views:
        assert all("_audit_" in row["path"] for row in rows_of(table)[:6])
        assert {row["picked"] for row in rows_of(table) if "inbox" in row["path"]} == {"chosen"}
        answer(views, shots | card[1], 2)
        assert (
            "fox: recall about 75%, probably at least 55% (12 forwarded, 2 among the audits)"
            in views.status()["advice"]
        )


@pytest.mark.parametrize("classes", [["a\x1b[2J", "b"], ["fox", "Fox"], ["x" * 201, "b"]])
def test_unusable_classes_are_refused(card, table, classes):
    with pytest.raises(EdgesiftError, match="class"), labelling([card[0]], table, classes):
        pass
    assert not table.exists()
