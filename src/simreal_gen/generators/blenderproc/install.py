"""Builds BlenderProc's environment. BlenderProc is GPL and pins NumPy 1, so it lives apart."""

import logging
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.cache import cache_lock, cache_root
from simreal_gen.generators.external.process import child_environment

log = logging.getLogger(__name__)

VERSION = "2.8.0"
# BlenderProc imports these, but declares few: its launcher installs them into Blender's Python.
REQUIREMENTS = (
    f"blenderproc=={VERSION}",
    "bpy==4.2.*",
    "numpy<2",
    "gitpython",
    "h5py",
    "imageio",
    "matplotlib",
    "opencv-contrib-python-headless<5",
    "pypng",
    "pyrender",
    "pytz",
    "pyyaml",
    "rich",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "trimesh",
)
_PIP_ADVICE = (
    "Check the network and the free space, then run setup again. If pip finds no bpy 4.2, set "
    "PIP_EXTRA_INDEX_URL=https://download.blender.org/pypi/ where Blender keeps older wheels."
)
_LIBRARY_ADVICE = (
    "Blender needs a few system libraries even without a display. On Debian or Ubuntu: apt-get "
    "install libxrender1 libxxf86vm1 libxfixes3 libxi6 libxkbcommon0 libsm6 libgl1 libgomp1"
)


def environment_path() -> Path:
    """The folder of BlenderProc's virtual environment, in the cache."""
    return cache_root().absolute() / "backends" / f"blenderproc-{VERSION}"


def python_path() -> Path:
    """That environment's interpreter."""
    return environment_path() / "bin" / "python"


def is_installed() -> bool:
    """Whether the environment is whole. Its stamp is written last, so a broken build is not."""
    stamp = _stamp_path()
    return python_path().exists() and stamp.is_file() and stamp.read_bytes() == _stamp()


def install(base_python: str | None) -> bool:
    """Build the environment unless it is whole. Returns whether it was built."""
    folder = environment_path()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with cache_lock(Path(f"{folder}.lock")):
            if is_installed():
                return False
            _build(find_python_311(base_python), folder)
    except OSError as error:
        raise SimrealError(
            f"cannot build {folder}: {error}; set SIMREAL_CACHE to a folder that you can write to"
        ) from error
    return True


def find_python_311(given: str | None) -> str:
    """Find a Python 3.11, the only one for which Blender 4.2 has a wheel."""
    for name in [given] if given else [sys.executable, "python3.11", "python3", "python"]:
        path = shutil.which(Path(name).expanduser())
        if path and _is_python_311(path):
            return path
    problem = f"python: {given} is not Python 3.11" if given else "found no Python 3.11"
    raise SimrealError(
        f"{problem}, which Blender's wheel needs. Get one with `uv python install 3.11`, `conda "
        "create -n py311 python=3.11` or your system's package manager, and pass python=ITS_PATH"
    )


def _build(base_python: str, folder: Path) -> None:
    # Built in place, as a virtual environment cannot be moved.
    _stamp_path().unlink(missing_ok=True)
    python = str(python_path())
    log.info(f"Creating {folder}")
    venv_advice = "On Debian or Ubuntu, install python3.11-venv."
    _run("venv", [base_python, "-m", "venv", "--clear", str(folder)], venv_advice)
    log.info(f"Installing BlenderProc {VERSION} and Blender 4.2 (about 2 GB on disk)")
    _run("pip", [python, "-m", "pip", "install", "--no-input", *REQUIREMENTS], _PIP_ADVICE)
    _run("Blender", [python, "-I", "-c", "import bpy, os; os._exit(0)"], _LIBRARY_ADVICE)
    _stamp_path().write_bytes(_stamp())


def _run(what: str, command: Sequence[str], advice: str) -> None:
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=child_environment({}),
    )
    if result.returncode:
        tail = "\n".join(deque(result.stdout.splitlines(), maxlen=15))
        raise SimrealError(f"setup: {what} failed. {advice}\nIts output ends:\n{tail}")


def _is_python_311(path: str) -> bool:
    question = [path, "-c", "import sys; print(sys.version_info[:2])"]
    try:
        answer = subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.stdout.strip() == b"(3, 11)"


def _stamp_path() -> Path:
    return environment_path() / "simreal-gen-requirements.txt"


def _stamp() -> bytes:
    return "".join(f"{requirement}\n" for requirement in REQUIREMENTS).encode()
