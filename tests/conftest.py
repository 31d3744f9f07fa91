import logging
import os

import pytest

# The peers report usage to their makers unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")


@pytest.fixture
def caplog(caplog):
    # Quieting NNCF also raises the level of pytest's own handler, for all the tests that follow.
    caplog.handler.setLevel(logging.NOTSET)
    return caplog
