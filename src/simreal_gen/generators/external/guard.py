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
    # An exiting Ray worker kills its direct children, so a deputy watches the guard in turn.
    guard_pid = os.getpid()
    deputy_pid = os.fork()

    def end_all(*_: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if deputy_pid:  # reaped here, as a container may have no init to do it
            os.kill(deputy_pid, signal.SIGKILL)
            os.waitpid(deputy_pid, 0)
        os.killpg(0, signal.SIGKILL)

    signal.signal(signal.SIGTERM, end_all)
    while os.getppid() == (owner_pid if deputy_pid else guard_pid):
        time.sleep(0.25)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    end_all()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
