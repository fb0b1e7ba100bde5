"""A Ray cluster of several hosts on this machine, for tests and fault benchmarks.

    with Hosts(scratch, private=[work]) as hosts:
        first = hosts.add("first")
        driver = hosts.head.start([*CLI, "run", ..., f"ray.address={hosts.address}"])
        first.kill()
        hosts.add("second")

Each host has its own network, mount, process and name namespaces, and a switch joins them. No
route leads out, and the machine's own network is not touched. The head sees this machine's files.
Every other host has its own cache and temporary folder, and its own empty folder in place of each
one in `private`. All need the cluster's token. It takes Linux, util-linux and iproute2.
"""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from simreal_gen.core.storage.cache import cache_root

NETWORK, PORT = "198.51.100", 6379  # a range kept for documentation
_PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class NoNamespaces(Exception):
    """This machine does not let us make the hosts."""


def _hold(prefix: Sequence[str], steps: Sequence[Sequence[object]]) -> "subprocess.Popen[str]":
    """A process that sets namespaces up, and keeps them until this one closes its input or dies."""
    lines = [shlex.join(map(str, step)) for step in steps]
    script = " && ".join([*lines, "echo ready", "exec cat"])
    try:
        holder = subprocess.Popen(
            [*prefix, "sh", "-c", script], stderr=subprocess.STDOUT, process_group=0, **_PIPES
        )
    except OSError as error:
        raise NoNamespaces(str(error)) from None
    if (said := holder.stdout.readline()) != "ready\n":
        raise NoNamespaces(said + holder.communicate()[0])
    return holder


def _entering(pid: int, *kinds: str) -> list[str]:
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *kinds]


class Host:
    """One machine. `folder` holds its `cache`, its `tmp` and Ray's logs, as seen from outside."""

    def __init__(
        self, hosts: "Hosts", name: str, number: int, environment: Mapping[str, str], shares: bool
    ) -> None:
        self.name, self.ip, self.folder = name, f"{NETWORK}.{number}", hosts.folder / name
        self._hosts, self._port, self._is_head = hosts, f"port{number}", number == 1
        self._ray: subprocess.Popen[str] | None = None
        self.environment = {**hosts.environment, **environment}
        (self.folder / "tmp").mkdir(parents=True)
        steps: list[Sequence[object]] = [["mount", "--bind", self.folder, hosts.disk]]
        if not self._is_head:
            self.environment["SIMREAL_CACHE"] = str(hosts.disk / "cache")
            if (cache_root() / "kernels").is_dir():  # Compiling them would take minutes.
                shutil.copytree(cache_root() / "kernels", self.folder / "cache/kernels")
            for index, hidden in enumerate(() if shares else hosts.private):
                (self.folder / f"private{index}").mkdir()
                steps.append(["mount", "--bind", hosts.disk / f"private{index}", hidden])
        steps += [["hostname", name], ["ip", "link", "set", "lo", "up"]]
        apart = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._holder = _hold([*_entering(hosts.switch_pid, "--net"), "unshare", *apart], steps)
        outer = self._holder.pid
        self._first_pid = int(Path(f"/proc/{outer}/task/{outer}/children").read_text())
        hosts.ip(f"link add {self._port} type veth peer name eth0 netns {self._first_pid}")
        hosts.ip(f"link set {self._port} master switch up")
        for words in (f"address add {self.ip}/24 dev eth0", "link set eth0 up"):
            subprocess.run(self.command(["ip", *words.split()]), check=True)

    def command(self, words: Sequence[object]) -> list[str]:
        """Runs `words` on this host, starting in `/`. It needs `environment`."""
        kinds = "--net", "--mount", "--uts", "--pid"
        return [*_entering(self._first_pid, *kinds), *map(str, words)]

    def start(self, words: Sequence[object], **options: Any) -> "subprocess.Popen[Any]":
        """Run a command here, in its own process group. Signal it with `os.killpg`."""
        options = {"env": self.environment, "process_group": 0, **options}
        return subprocess.Popen(self.command(words), **options)

    def start_ray(self, cpus: int, gpus: int, memory_bytes: int) -> None:
        head = "" if self._is_head else self._hosts.address
        words = [sys.executable, Path(__file__).absolute(), self.ip, head, cpus, gpus, memory_bytes]
        log = self.folder / "ray.log"
        with open(log, "w") as errors:
            self._ray = self.start([*words, self._hosts.disk / "ray"], stderr=errors, **_PIPES)
        if self._ray.stdout.readline() != "ready\n":
            raise RuntimeError(f"Ray did not start on {self.name}:\n{log.read_text()}")

    def pids(self, title: str) -> list[int]:
        """This host's processes whose command line starts so, as this machine numbers them."""
        ours, found = os.readlink(f"/proc/{self._first_pid}/ns/pid"), []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                here = os.readlink(process / "ns/pid") == ours
                if here and (process / "cmdline").read_bytes().startswith(title.encode()):
                    found.append(int(process.name))
            except OSError:
                continue
        return found

    def unplug(self) -> None:
        """Cut the cable: its processes go on, and nobody hears of them."""
        self._hosts.ip(f"link set {self._port} down")

    def kill(self) -> None:
        """Cut the power: all its processes end at once."""
        if self._holder.poll() is None:
            os.kill(self._first_pid, signal.SIGKILL)
        for process in filter(None, (self._ray, self._holder)):
            if process.returncode is None:
                process.communicate()


class Hosts:
    """The switch and the head, which has `head_cpus` for workers. `add` starts more hosts."""

    def __init__(self, folder: Path, private: Sequence[Path] = (), head_cpus: int = 0) -> None:
        self.folder, self.private = folder.absolute(), [path.absolute() for path in private]
        self.address = f"{NETWORK}.1:{PORT}"
        self._count = 0
        with ExitStack() as self._stack:
            # Where each host finds its own folder. Short, as Ray puts sockets far below it.
            self.disk = Path(tempfile.mkdtemp(prefix="host", dir="/tmp"))
            self._stack.callback(self.disk.rmdir)
            ours = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
            self.environment = ours | {
                "TMPDIR": str(self.disk / "tmp"),
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "RAY_health_check_period_ms": "1000",
                "RAY_raylet_start_wait_time_s": "120",  # for a busy machine
            }
            bridge = ["ip", "link", "add", "switch", "up", "type", "bridge"]
            switch = _hold(["unshare", "--map-root-user", "--net"], [bridge])
            self._stack.callback(switch.communicate)
            self.switch_pid = switch.pid
            self.head = self.add("head", head_cpus)
            self._stack = self._stack.pop_all()

    def add(
        self,
        name: str,
        cpus: int = 1,
        gpus: int = 0,
        environment: Mapping[str, str] | None = None,
        shares: bool = False,
        memory_bytes: int = 16 * 10**9,
    ) -> Host:
        """Start a host with a new name, and wait until it has joined.

        GPUs and memory are only counted. With `shares` it sees the private folders, as through a
        network file system.
        """
        self._count += 1
        host = Host(self, name, self._count, environment or {}, shares)
        self._stack.callback(host.kill)
        host.start_ray(cpus, gpus, memory_bytes)
        return host

    def ip(self, words: str) -> None:
        """Run `ip` on the switch."""
        subprocess.run([*_entering(self.switch_pid, "--net"), "ip", *words.split()], check=True)

    def __enter__(self) -> "Hosts":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _serve(ip: str, head: str, cpus: str, gpus: str, memory_bytes: str, folder: str) -> None:
    """As `ray start`, less the API server, which would ask cloud metadata addresses."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from simreal_gen.engine.workers.local import _UNWANTED_PROCESSES

    for name in _UNWANTED_PROCESSES:
        setattr(Node, name, lambda *_, **__: None)
    parameters = RayParams(
        node_ip_address=ip,
        num_cpus=int(cpus),
        num_gpus=int(gpus),
        memory=int(memory_bytes),
        resources={"TPU": 0},
        object_store_memory=2 * 10**8,
        include_dashboard=False,
        temp_dir=folder,
        **({"gcs_address": head} if head else {"gcs_server_port": PORT}),
    )
    node = Node(parameters, head=not head)
    print("ready", flush=True)
    sys.stdin.read()
    node.kill_all_processes(check_alive=False)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
