"""Keeps a copy of an installation that takes minutes to set up, for the next comparison."""

import hashlib
import shutil
from datetime import UTC, datetime

from loadtests.tools import PROJECT_ROOT, cache_folder

# The code that decides what a set-up stores.
SOURCES = (
    "ledger/**/*.py",
    "learning/**/*.py",
    "loadtests/tenants.py",
    "loadtests/compare/targets.py",
)


def fill_or_copy(folder, name, fill):
    """Have `fill()` fill the folder, unless the same code did so today: then copy what it made."""
    kept = cache_folder() / name / _fingerprint()
    if kept.exists():
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        return
    fill()
    shutil.rmtree(kept.parent, ignore_errors=True)
    # The copy gets its name last, so one that was interrupted is never used.
    shutil.copytree(folder, kept.with_name("partial")).rename(kept)


def _fingerprint():
    digest = hashlib.sha256()
    for pattern in SOURCES:
        for path in sorted(PROJECT_ROOT.glob(pattern)):
            digest.update(path.read_bytes())
    return f"{datetime.now(UTC).date()}-{digest.hexdigest()[:16]}"
