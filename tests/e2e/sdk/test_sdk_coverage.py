import inspect
import re
from pathlib import Path

import e2b
import pytest
from e2b.sandbox_async.commands import command, command_handle, pty
from e2b.sandbox_async.filesystem import filesystem
from e2b.sandbox_async.git import Git
from flavours import IS_OLD

WITHOUT_A_SERVER = {"fill", "iam_token", "skip_cache", "to_dockerfile", "to_json"}
NAMES = ["Sandbox", "Template", "Volume"] + ([] if IS_OLD else ["Secret"])
CLASSES = [getattr(e2b, prefix + name) for name in NAMES for prefix in ("", "Async")]
CLASSES += [command.Commands, command_handle.AsyncCommandHandle, pty.Pty, filesystem.Filesystem, Git]


@pytest.mark.parametrize("owner", CLASSES)
def test_every_public_method_has_a_test(owner):
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py"))
    methods = {name for name, member in inspect.getmembers(owner, callable) if not name.startswith(("_", "from_"))}
    assert {name for name in methods - WITHOUT_A_SERVER if not re.search(rf"\.{name}\b", tests)} == set()
