import os
import shutil

import pytest


@pytest.fixture(scope="session")
def promtool():
    found = shutil.which("promtool", path=os.environ.get("TEST_TOOLS"))
    assert found, "promtool is missing: run the tests through scripts/test"
    return found
