"""Finding and questioning another Python."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.external.process import child_environment

_MARK = "@@modules@@"
# Finds modules without importing them: importing Isaac Sim asks for consent to its licence.
_QUESTION = (
    "import importlib.util as u, json, sys;"
    "sys.path[:] = [p for p in sys.path if p];"
    f"print('{_MARK}' + json.dumps([n for n in sys.argv[1:] if u.find_spec(n)]))"
)


@dataclass(frozen=True)
class Interpreter:
    path: str  # absolute; links are kept, as a virtual environment's Python is one
    modules: frozenset[str]  # those of the wanted ones that it has


def inspect_python(python: str, wanted: Sequence[str]) -> Interpreter:
    """`python` is a path or a command's name, as `render.python` is."""
    if os.name != "posix":
        raise SimrealError("this back end needs Linux or macOS; on Windows, run it under WSL")
    path = shutil.which(os.path.expanduser(python))
    if path is None:
        raise SimrealError(
            f"render.python: {python} is not a program; name the Python of the renderer's "
            "environment, such as ENV/bin/python"
        )
    path = os.path.abspath(path)
    try:
        answer = subprocess.run(
            [path, "-c", _QUESTION, *wanted],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=child_environment({}),
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SimrealError(f"render.python: cannot run {path}: {error}") from error
    _, mark, found = answer.stdout.partition(_MARK)
    if not mark:
        raise SimrealError(
            f"render.python: {path} did not answer as a Python does; name the Python of the "
            f"renderer's environment. {answer.stderr.strip()[-500:]}".rstrip()
        )
    return Interpreter(path, frozenset(json.loads(found.splitlines()[0])))
