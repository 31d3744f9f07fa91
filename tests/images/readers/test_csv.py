import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import open_data
from tests.images.samples import SMALL, fill, noisy, parts, save, scene

CLEAN = "path,label\nin/0.png,007\nin/caf\u00e9.png,red fox\n"


@pytest.fixture
def table(tmp_path):
    save(tmp_path / "in/0.png", scene(0))
    save(tmp_path / "in/caf\u00e9.png", scene(1))

    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Garden, 2024;\n;\n" + CLEAN.replace(",", ";").replace("\n", "\n;\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label", " File Name , CLASS "),
        CLEAN.replace("\u00e9", "e\u0301"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.removeprefix("path,label\n"),
        CLEAN.replace("007\n", "007\npath,label\n"),
        ',label,note,path\n0,"007","two\nlines, here",in/0.png\n1, "red fox",,in/caf\u00e9.png',
    ],
)
def test_spreadsheet_forms_read_like_the_clean_file(table, text):
    images, skipped = open_data(table(text)).for_evaluation(SMALL)
    assert (images.classes, images.labels.tolist(), skipped) == (("007", "red fox"), [0, 1], [])
    assert np.array_equal(images.pixels([0, 1]), [scene(0), scene(1)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a header row"),
        ("a,b\n1,2\n", "needs a header row"),
        ("path,label\n", "no labelled images"),
        ("path,label\nin/0.png,fox, red\n", "line 2 has more cells"),
        ('path,label\nin/0.png,"fox\nin/1.png,owl\n', "line 2: a quotation mark is not closed"),
        ("path,label,split\nin/0.png,fox,later\n", "line 2: the split must be .* not 'later'"),
    ],
)
def test_unclear_tables_are_refused(table, text, cause):
    with pytest.raises(DataError, match=cause):
        open_data(table(text))


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        *((encoding, ("Möwe", "Reh")) for encoding in ("cp1252", "utf-16", "utf-16-be", "utf-8")),
        ("cp1252", ("chèvre", "écureuil")),
        ("cp1250", ("łoś", "żubr")),
        ("cp1251", ("лиса", "олень")),
        ("utf-8", ("狐", "🦊")),
    ],
)
def test_excels_encodings_give_the_same_classes(table, encoding, classes):
    rows = "".join(f"in/0.png;{name}\r\n" for name in classes * 3)
    assert open_data(table(f"path;label\r\n{rows}", encoding)).classes == classes


def test_one_accent_at_the_end_of_a_long_table_is_read(table):
    text = "path,label\n" + "in/0.png,Reh\n" * 20_000 + "in/0.png,Möwe\n"
    assert {open_data(table(text, encoding)).classes for encoding in ("utf-8", "cp1252")} == {("Möwe", "Reh")}


def test_a_file_that_is_no_text_is_refused_with_the_remedy(table, tmp_path):
    with pytest.raises(DataError, match="CSV UTF-8"):
        open_data(tmp_path / "in/0.png")


def test_incomplete_rows_are_named(table):
    images, skipped = open_data(table(CLEAN + "in/0.png,\nin/gone.png,007\n")).for_evaluation(SMALL)
    assert len(images) == 2
    assert skipped[0].endswith("line 4: no label")
    assert "gone.png: No such file" in skipped[1]


def grouped(tmp_path, group_of, split_of=lambda number: ""):
    """The numbers of the images in each split, for a table of 120."""
    fill(tmp_path, {"in": 120})
    rows = [f"in/{number:04}.png,{number % 2},{group_of(number)},{split_of(number)}" for number in range(120)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group,split", *rows]))
    numbers = {scene(number).tobytes(): number for number in range(120)}
    splits = open_data(tmp_path / "labels.csv").split(SMALL)
    return [{numbers[image.tobytes()] for image in part.pixels(slice(None))} for part in parts(splits)]


@pytest.mark.parametrize("size", [3, 10, 30])
def test_a_group_is_never_divided(tmp_path, size):
    found = grouped(tmp_path, lambda number: number // size)
    assert all(found)
    assert sum(map(len, found)) == 120
    assert sum(len({number // size for number in part}) for part in found) == 120 // size


def test_too_few_groups(tmp_path):
    with pytest.raises(DataError, match="120 images form 2 groups"):
        grouped(tmp_path, lambda number: number // 60)


def test_a_split_column_is_respected_and_a_test_images_group_is_kept_from_training(tmp_path):
    *others, test = grouped(tmp_path, lambda number: number // 4, lambda number: "Test" * (number < 10))
    assert test == set(range(10))
    assert set().union(*others) == set(range(12, 120))


@pytest.mark.parametrize("links", [1, 11])
def test_near_duplicates_tie_two_groups_but_do_not_chain_them_all(tmp_path, links):
    fill(tmp_path, {"in": 120})
    for link in range(1, links + 1):
        save(tmp_path / f"in/{10 * link:04}.png", noisy(scene(10 * link - 2), link))
    rows = [f"in/{number:04}.png,{number % 2},{number // 10}" for number in range(120)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    data = open_data(tmp_path / "labels.csv")
    first_two = data.for_evaluation(SMALL)[0].subset(slice(20))
    for seed in range(6):
        splits = parts(data.split(SMALL, seed))
        assert min(map(len, splits)) >= 10
        if links == 1:
            assert {first_two.seen_in(part.fingerprints).sum() for part in splits} == {0, 20}
