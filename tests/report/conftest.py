import pytest


@pytest.fixture(autouse=True, scope="module")
def brief_timing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgesift.report.speed._SECONDS_EACH", 0.01)
        yield
