import pytest

from edgesift.report.wording import percent, without_folders


@pytest.mark.parametrize(
    ("share", "shown"),
    [(0, "0%"), (2e-6, "<0.01%"), (0.0012, "0.12%"), (0.5, "50.0%"), (0.99999, ">99.9%"), (1, "100%")],
)
def test_only_all_and_none_read_as_all_and_none(share, shown):
    assert percent(share) == shown


@pytest.mark.parametrize(
    ("note", "shown"),
    [
        ("/home/Jo Smith/nets/best.pt", "…/best.pt"),
        (r"from C:\Users\Jo Smith\best.pt, twice", "from …/best.pt, twice"),
        (r"weights='\\server\jo\best.pt'", "weights='…/best.pt'"),
        ("timm/resnet18, 3 / 4 / 5", "timm/resnet18, 3 / 4 / 5"),
        ("https://example.org/a/b", "https://example.org/a/b"),
        (0.25, "0.25"),
    ],
)
def test_notes_lose_their_folders(note, shown):
    assert without_folders(note) == shown
