"""Running the shell script on a page of the docs, as a reader would."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest


def follow_page(name, gateway, tenant, folder):
    """The script's last two words. It leaves its files in the folder."""
    if not (shutil.which("jq") and shutil.which("curl")):
        pytest.skip("Needs jq and curl.")
    page = (Path(__file__).parents[2] / "docs" / name).read_text()
    [script] = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    given = {"URL": gateway.url, "ORG": tenant.id, "TOKEN": tenant.admin_token, "KEY": tenant.key}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | given,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()[-2:]
