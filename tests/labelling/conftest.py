import pytest

from tests.labelling.support import write_frames


@pytest.fixture(scope="package")
def card(tmp_path_factory):
    """A folder of 150 frames, and their shots."""
    folder = tmp_path_factory.mktemp("card")
    return folder, write_frames(folder)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"
