import ctypes
import os
import sys

import psutil
import pytest

from simreal_gen.core.machine import keep_freed_memory, usable_cores, usable_memory_bytes

VERSION_2 = {
    "proc/self/cgroup": "0::/pod/box",
    "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/cpu.max": "250000 100000",
    "sys/fs/cgroup/pod/memory.max": "max",
    "sys/fs/cgroup/pod/box/memory.max": "1000000",
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
    "sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us": "-1",
    "sys/fs/cgroup/cpu/docker/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_cores_and_memory_follow_the_cgroup(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert usable_cores(tmp_path) == 64
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == 3
    assert usable_memory_bytes(tmp_path) == 1000000


def test_a_system_without_affinity_cgroups_or_mallopt_gives_the_whole_machine(
    tmp_path, monkeypatch
):
    whole = psutil.cpu_count(), psutil.virtual_memory().total
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: object())
    keep_freed_memory()
    assert (usable_cores(tmp_path), usable_memory_bytes(tmp_path)) == whole
