"""A child that misbehaves as a file of planned actions says, one action for each frame."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
from channel import Channel


class Worker:
    def __init__(self, folder, plan):
        self.folder, self.plan, self.leak = folder, plan, []

    def start(self):
        print("started é", end="")  # no line end, so the reply's mark lands in this line

    def load(self, level):
        self.level = level
        self.leak.append(np.ones(2**17))

    def render(self):
        action, *rest = self.plan.read_text().split() or ["good"]
        self.plan.write_text(" ".join(rest))
        ids = np.load(self.folder / "ids.npy")
        rgb = np.full((*ids.shape, 3), self.level, np.float32)
        if action == "raise":
            raise MemoryError("the card is full")
        if action == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if action == "prompt":
            input("Do you accept? ")
        if action == "hang":
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            self.plan.with_suffix(".hung").write_text(str(self.folder))
            ctypes.PyDLL(None).sleep(120)  # keeps the interpreter's lock, as a renderer does
        if action == "chatter":
            sys.stdout.buffer.write(b"\xff noise\n" * 100_000)
        if action == "nan":
            rgb[0, 0] = (np.nan, -1, np.inf)
        if action in ("empty", "partial", "stale", "small"):
            rgb[:] = 99
        spoilt = {"empty": 0 * ids, "partial": ids % 2, "stale": np.roll(ids, 30, axis=1)}
        return {"rgb": rgb[:8] if action == "small" else rgb, "ids": spoilt.get(action, ids)}


if __name__ == "__main__":
    channel = Channel()
    channel.serve(Worker(channel.folder, Path(sys.argv[1])))
