"""A pytest plugin that keeps the whole suite quick: which worker runs what, and when."""

import gc
import zlib
from collections import defaultdict

import pytest
from xdist.scheduler import LoadScopeScheduling

# Each of these folders has servers or a browser of its own, which one worker starts once.
WHOLE_FOLDERS = ("tests/gateway/console/", "tests/gateway/fleet/", "tests/sdk/")
# Left until late, one of these would still be running when the other workers had finished.
LONGEST = (
    *WHOLE_FOLDERS,
    "tests/test_demo.py",
    "tests/gateway/api/test_schema.py",
    "tests/gateway/api/leaks/",
    "tests/gateway/process/",
)
# These come next. Few need a worker's shared gateway, which costs CPU from its start, even idle.
EARLY = ("tests/gateway/api/", "tests/learning/", "tests/ledger/")


class _ByFileOrFolder(LoadScopeScheduling):
    def _split_scope(self, nodeid):
        return next(filter(nodeid.startswith, WHOLE_FOLDERS), nodeid.partition("::")[0])


def pytest_addoption(parser):
    parser.addoption(
        "--alternate-databases",
        action="store_true",
        help="Outside tests/ledger, run a test that takes both databases on one of them.",
    )


def _spare_twins(items):
    """Its name decides which database a test keeps, so about half keep each."""
    twins = defaultdict(list)
    for item in items:
        if "database_url" in getattr(getattr(item, "callspec", None), "params", ()):
            twins[item.nodeid.replace("postgres", "").replace("sqlite", "")].append(item)
    return {
        pair[zlib.crc32(name.encode()) % 2]
        for name, pair in twins.items()
        if len(pair) == 2 and not name.startswith("tests/ledger/")
    }


def pytest_xdist_make_scheduler(config, log):
    config.option.loadscopereorder = False
    return _ByFileOrFolder(config, log)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports leave millions of objects, and each full collection would walk them all again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("alternate_databases"):
        spare = _spare_twins(items)
        config.hook.pytest_deselected(items=list(spare))
        items[:] = [item for item in items if item not in spare]
    items.sort(key=lambda item: [not item.nodeid.startswith(each) for each in (LONGEST, EARLY)])
