"""A pytest plugin that decides which tests run where: in which of xdist's processes, and in which KVM lab."""

import json
from pathlib import Path

import pytest

E2E = Path(__file__).parents[1]
# The tests of each of these directories share servers that are costly to start, so one process runs them all. They
# take longest, so they go first.
SHARING = ["egress", "sdk", "cluster"]


def pytest_addoption(parser):
    parser.addoption("--list-for-lab", type=Path, help="write the ids of the tests that can run in the lab to a file")
    parser.addoption("--only", type=json.loads, help="run only the tests in this JSON list of ids")


def pytest_ignore_collect(collection_path, config):
    """The lab is slow to import a file."""
    if only := config.getoption("only"):
        return not any((config.rootpath / test.split("::")[0]).is_relative_to(collection_path) for test in only) or None
    return None


def keep(config, items, is_wanted):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def directory_rank(item):
    return next((rank for rank, name in enumerate(SHARING) if item.path.is_relative_to(E2E / name)), len(SHARING))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if only := config.getoption("only"):
        keep(config, items, lambda item: item.nodeid in only)
    if config.getoption("list_for_lab"):
        keep(config, items, lambda item: not (item.get_closest_marker("host") or item.get_closest_marker("upgrade")))
    items.sort(key=directory_rank)
    for item in items:
        item.add_marker(pytest.mark.xdist_group([*SHARING, item.path.stem][directory_rank(item)]))


def pytest_collection_finish(session):
    if file := session.config.getoption("list_for_lab"):
        file.write_text(json.dumps([item.nodeid for item in session.items]))
