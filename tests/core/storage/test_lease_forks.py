"""A folder's file lock, in a process that has children."""

import subprocess
import sys

from simreal_gen.core.storage import lease


def test_a_child_that_inherited_the_lock_does_not_keep_the_folder(tmp_path, monkeypatch):
    descriptors, try_lock = [], lease.try_lock
    monkeypatch.setattr(lease, "try_lock", lambda fd: descriptors.append(fd) or try_lock(fd))
    with lease.hold(tmp_path, ".lock"):
        command = [sys.executable, "-c", "import sys; sys.stdin.read()"]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=descriptors)
    with child, lease.hold(tmp_path, ".lock"):
        assert child.poll() is None
