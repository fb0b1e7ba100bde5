"""Ends a renderer whose owner has died: `guard.py OWNER_PID FOLDER`.

It leads the process group that the renderer joins. It is a process of its own because a renderer
stuck in native code runs no Python thread, and because launchers put the renderer in a grandchild.
"""

import os
import shutil
import signal
import sys
import time


def main(owner_pid: int, folder: str) -> None:
    # The kernel sends SIGHUP to an orphaned group that has a stopped member.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    while os.getppid() == owner_pid:
        time.sleep(0.25)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
