"""Runs the scripts that keep a native library, and its crashes, out of this process."""

import os
import subprocess
import sys
from pathlib import Path


def run_program(
    script: Path, *arguments: object, data: bytes, timeout_s: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """On one thread, with `data` as its input. Raises `subprocess.TimeoutExpired`."""
    return subprocess.run(
        # -P keeps the script's neighbours from shadowing the standard library's modules.
        [sys.executable, "-P", str(script), *map(str, arguments)],
        input=data,
        capture_output=True,
        timeout=timeout_s,
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def failure_reason(process: subprocess.CompletedProcess[bytes]) -> str:
    """Why it failed: the last line of its errors, or else its exit status."""
    line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return line or f"exit status {process.returncode}"
