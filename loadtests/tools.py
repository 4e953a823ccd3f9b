"""Third-party programs: found on the system, or installed on first use into a cache folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from loadtests.errors import LoadTestError

PORTKEY_VERSION = "1.15.2"
LITELLM_VERSION = "1.108.22"
LOCUST_VERSION = "2.49.0"
GEMINI_CLI_VERSION = "0.61.0"
LANGCHAIN_VERSION = "4.6.0"
ATHERIS_VERSION = "3.0.0"
PROJECT_ROOT = Path(__file__).resolve().parents[1]
# Where scripts/install-test-tools puts conda-forge's builds.
CONDA_PROGRAMS = PROJECT_ROOT / ".venv/stores/bin"


def system_program(name, *, package):
    # Debian keeps PostgreSQL's programs and nginx off an ordinary user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ.get("PATH", os.defpath), *postgres, "/usr/sbin", CONDA_PROGRAMS]
    path = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if path is None:
        raise LoadTestError(f"{name} is missing. On Debian or Ubuntu: apt-get install {package}")
    return Path(path)


def portkey_script():
    return (
        _node_package("portkey", "@portkey-ai/gateway", PORTKEY_VERSION) / "build/start-server.js"
    )


def gemini_cli_script():
    return (
        _node_package("gemini-cli", "@google/gemini-cli", GEMINI_CLI_VERSION) / "bundle/gemini.js"
    )


def langchain_python():
    return _python_program("langchain-google-genai", LANGCHAIN_VERSION).with_name("python")


def litellm_program():
    return _python_program("litellm", LITELLM_VERSION, extras="[proxy]")


def locust_program():
    return _python_program("locust", LOCUST_VERSION)


def atheris_folder():
    """For PYTHONPATH: it runs inside the project's own interpreter."""
    folder = cache_folder() / f"atheris-{ATHERIS_VERSION}-{sys.implementation.cache_tag}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
    _install_once(folder, [*pip, f"atheris=={ATHERIS_VERSION}"])
    return folder


def _node_package(name, package, version):
    npm = system_program("npm", package="nodejs npm")
    folder = cache_folder() / f"{name}-{version}"
    flags = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
    _install_once(folder, [npm, "install", *flags, f"{package}@{version}"])
    return folder / "node_modules" / package


def _python_program(name, version, extras=""):
    folder = cache_folder() / f"{name}-{version}"
    _install_once(
        folder,
        [sys.executable, "-m", "venv", folder],
        [folder / "bin/python", "-m", "pip", "install", "--quiet", f"{name}{extras}=={version}"],
    )
    return folder / "bin" / name


def cache_folder():
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root).absolute() / "dharma-gateway" / "loadtests"


def _install_once(folder, *commands):
    stamp = folder / ".installed"
    if stamp.exists():
        return
    print(f"Installing {folder.name} into {folder} ...", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
            raise LoadTestError(f"Could not install {folder.name}; the cause is printed above.")
    stamp.touch()
