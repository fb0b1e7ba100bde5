"""Commands of a benchmark that are run once each, so that the benchmark resumes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from simreal_gen import SimrealError
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.core.storage.text import read_json


class Stages:
    """Runs commands once each, and keeps their cost, also that of interrupted tries."""

    def __init__(self, path):
        self._path = path
        self.records = read_json(path)["stages"] if path.exists() else {}

    def run(self, command, name=None, /, **keys):
        """`name` tells several runs of one command apart."""
        name = name or command
        arguments = [f"{key}={value}" for key, value in keys.items()]
        blank = {"arguments": arguments, "done": False, "wall_s": 0.0}
        record = self.records.setdefault(name, blank)
        if record["done"] and record["arguments"] != arguments:
            raise SimrealError(f"{self._path} holds `{name}` with other keys. Choose another out=.")
        if record["done"] and Path(keys["out"]).exists():
            return
        print("simreal-gen", command, *arguments, file=sys.stderr, flush=True)
        start = time.perf_counter()
        status = run_to_its_end([sys.executable, "-m", "simreal_gen", command, *arguments])
        record["wall_s"] += time.perf_counter() - start
        record.update(arguments=arguments, done=status == 0)
        write_json(self._path, {"stages": self.records})
        if status:
            raise SimrealError(f"`{command}` ended with status {status}. Run this again to resume.")


def run_to_its_end(command):
    """Ctrl-C reaches the child too, which needs a moment to save its work."""
    with subprocess.Popen(command) as child:
        usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return child.wait()
        finally:
            signal.signal(signal.SIGINT, usual)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps({"format_version": 1, **content}, indent=1).encode())
