"""Runs scripts in subprocesses, so that a native library's crashes cannot end this process."""

import os
import subprocess
import sys
from pathlib import Path


def run_program(
    script: Path, *arguments: object, data: bytes, timeout_s: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a Python script on one thread with `data` as stdin. May raise `TimeoutExpired`."""
    return subprocess.run(
        # -P keeps the script's neighbours from shadowing the standard library's modules.
        [sys.executable, "-P", str(script), *map(str, arguments)],
        input=data,
        capture_output=True,
        timeout=timeout_s,
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def failure_reason(process: subprocess.CompletedProcess[bytes]) -> str:
    """Return the last line of a process's stderr, or else its exit status."""
    line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return line or f"exit status {process.returncode}"
