import pytest

from edgesift.gateway import state_dir
from edgesift.model import save_model
from tests.gateway.support import Served, tiny_model


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.sift"
    save_model(tiny_model(), path)
    return path


@pytest.fixture(scope="session")
def shared_gateway(model_file, tmp_path_factory):
    with Served(model_file, tmp_path_factory.mktemp("shared") / "state") as served:
        yield served


@pytest.fixture
def served(shared_gateway):
    """A running `serve` with no subscriptions and only the admin's token."""
    for subscription in shared_gateway.call("GET", "/v1/subscriptions").json["subscriptions"]:
        shared_gateway.call("DELETE", f"/v1/subscriptions/{subscription['name']}")
    for principal in shared_gateway.call("GET", "/v1/tokens").json["tokens"]:
        shared_gateway.call("DELETE", f"/v1/tokens/{principal['name']}")
    return shared_gateway


@pytest.fixture(autouse=True)
def local_state(tmp_path, monkeypatch):
    """The default state folder, kept away from the real one of whoever runs the tests."""
    folder = tmp_path / "local-state"
    monkeypatch.setattr(state_dir.platformdirs, "user_state_path", lambda name: folder)
    return folder
