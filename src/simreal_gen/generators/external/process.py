"""Runs a renderer in another Python: finding it, and its process, timeouts and log."""

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.external import channel, guard

LOG_LINES = 40
# These describe our interpreter, and would mix its packages into the child's.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME")

_MARK = "@@modules@@"
# Finds modules without importing them: importing Isaac Sim asks for consent to its licence.
_QUESTION = (
    "import importlib.util as u, json, sys;"
    "sys.path[:] = [p for p in sys.path if p];"
    f"print('{_MARK}' + json.dumps([n for n in sys.argv[1:] if u.find_spec(n)]))"
)


class ChildFailure(Exception):
    """The child crashed, hung or returned a bad frame. A fresh one may do better."""


@dataclass(frozen=True)
class Launch:
    """How to start a child."""

    scripts: Path  # a folder whose .py files are copied to the child's working folder
    command: Callable[[Path], Sequence[str]]  # given that working folder
    environment: Mapping[str, str | None] = field(default_factory=dict)  # None unsets a variable


def child_environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    """This process's variables, fit for another interpreter."""
    merged = {**os.environ, **dict.fromkeys(_NOT_INHERITED), **changes}
    return {name: value for name, value in merged.items() if value is not None}


class ChildProcess:
    """A running child. Nothing of it, process or file, outlives this process."""

    def __init__(self, launch: Launch) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="simreal-gen-"))
        self._log: deque[str] = deque(maxlen=LOG_LINES)
        self._replies: queue.SimpleQueue[bool] = queue.SimpleQueue()
        watch = [sys.executable, "-I", "-S", guard.__file__, str(os.getpid()), str(self.folder)]
        quiet = subprocess.DEVNULL
        group = [subprocess.Popen(watch, stdin=quiet, stdout=quiet, stderr=quiet, process_group=0)]
        self._end = weakref.finalize(self, _end_group, os.getpid(), group, self.folder)
        try:
            self._process = self._spawn(launch, group[0].pid)
        except OSError as error:
            self.close()
            raise SimrealError(f"cannot start the renderer: {error}") from error
        group.append(self._process)
        arguments = (self._process.stdout, self._log, self._replies)
        threading.Thread(target=_read_output, args=arguments, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """The last lines that the child printed."""
        return "\n".join(self._log.copy())

    def call(self, method: str, arguments: Mapping[str, Any], timeout_s: float) -> dict[str, Array]:
        """Run a method of the child's worker and return its arrays."""
        (self.folder / channel.REQUEST_FILE).write_text(json.dumps(arguments), "utf-8")
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # the end of its output tells of the crash
            self._process.stdin.write(f"{method}\n".encode())
        try:
            answered = self._replies.get(timeout=timeout_s)
        except queue.Empty:
            raise ChildFailure(
                f"it did not {method} within {timeout_s:g} s (raise render.timeout_s if it is "
                "only slow)"
            ) from None
        if not answered:
            raise ChildFailure(f"it {self._exit_cause()} when asked to {method}")
        with np.load(self.folder / channel.REPLY_FILE, allow_pickle=False) as reply:
            return dict(reply)

    def close(self) -> None:
        self._end()

    def _spawn(self, launch: Launch, group: int) -> "subprocess.Popen[bytes]":
        for script in (Path(channel.__file__), *launch.scripts.glob("[a-z]*.py")):
            shutil.copyfile(script, self.folder / script.name)
        # What the renderer leaves in its temporary folder goes with ours.
        scratch = self.folder / "tmp"
        scratch.mkdir()
        changes = {"TMPDIR": str(scratch), "PYTHONUNBUFFERED": "1", **launch.environment}
        return subprocess.Popen(
            launch.command(self.folder),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=self.folder,
            env=child_environment(changes),
            process_group=group,
        )

    def _exit_cause(self) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "closed its output"
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


def _read_output(output: IO[bytes], log: deque[str], replies: "queue.SimpleQueue[bool]") -> None:
    with output, open(output.fileno(), "rb", closefd=False) as lines:
        for line in lines:
            text, mark, _ = line.partition(channel.REPLY_MARK)
            if text.strip():
                log.append(text.decode(errors="replace").rstrip()[:500])
            if mark:
                replies.put(True)
    replies.put(False)


def _end_group(owner_pid: int, group: "list[subprocess.Popen[bytes]]", folder: Path) -> None:
    if os.getpid() != owner_pid:  # a fork of the owner is exiting
        return
    group[0].terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        group[0].wait(10)
    # The guard has ended the group, unless it was itself killed or had not started yet.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group[0].pid, signal.SIGKILL)
    for process in group:
        process.kill()
        process.wait()
        if process.stdin:
            process.stdin.close()
    shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Interpreter:
    """Another Python, and what is installed in it."""

    path: str  # absolute; links are kept, as a virtual environment's Python is one
    modules: frozenset[str]  # those of the wanted ones that it has


def inspect_python(python: str, wanted: Sequence[str]) -> Interpreter:
    """Ask another Python which `wanted` modules it has. `python` is a path or a command."""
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
