"""A real S3 server for tests and fault benchmarks: SeaweedFS, with `weed` on the PATH.

It has no telemetry and dummy credentials, and binds to loopback. Where the machine allows, it
also has a network namespace of its own, with no route out. Clients reach its socket file through
a relay on 127.0.0.1, which counts their requests and can delay them or cut them off.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

BUCKET, ACCESS_KEY, SECRET_KEY = "sets", "dummy-access-key", "dummy/secret-key"
NO_SERVER = "needs SeaweedFS on the PATH: micromamba create -p DIR -c conda-forge seaweedfs"
START_DEADLINE_S = 300
_REQUEST = re.compile(rb"(GET|PUT|HEAD|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
_LOOPBACK = "127.0.0.1"
_PARTS = ("master", "volume", "filer", "s3")


class S3Server:
    """`environment` is all that a client needs. `requests` has each one's method and path."""

    def __init__(self, socket_file: Path) -> None:
        self.requests: list[tuple[str, str]] = []
        self.refused = 0
        self._socket_file, self._down = socket_file, False
        self._delays: list[tuple[str, threading.Event, threading.Event]] = []
        self._open: set[socket.socket] = set()
        self.listener = socket.create_server((_LOOPBACK, 0))
        self.endpoint = f"http://{_LOOPBACK}:{self.listener.getsockname()[1]}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": _LOOPBACK,
            "no_proxy": _LOOPBACK,
        }
        threading.Thread(target=self._accept, daemon=True).start()

    def client(self) -> Any:
        """A client that shares no code with simreal-gen's."""
        import botocore.config
        import botocore.session

        return botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 2}),
        )

    def objects(self, prefix: str) -> dict[str, bytes]:
        """All that lies below a prefix, by the rest of its key."""
        client, found = self.client(), {}
        listing = client.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=BUCKET, Prefix=f"{prefix}/"):
            for key in (entry["Key"] for entry in page.get("Contents", ())):
                body = client.get_object(Bucket=BUCKET, Key=key)["Body"]
                found[key.removeprefix(f"{prefix}/")] = body.read()
        return found

    def upload(self, folder: Path, prefix: str) -> str:
        """As `aws s3 sync` would. Returns the URL."""
        client = self.client()
        for file in filter(Path.is_file, folder.rglob("*")):
            key = f"{prefix}/{file.relative_to(folder)}"
            client.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes())
        return f"s3://{BUCKET}/{prefix}"

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Requests under way are cut, and new connections are dropped."""
        self._down = True
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._down = False

    @contextmanager
    def delay(self, pattern: str) -> Iterator[threading.Event]:
        """The next request that matches, such as "PUT .*tar$", reaches the server only afterwards.

        The event is set when it has been sent.
        """
        arrived, released = threading.Event(), threading.Event()
        self._delays.append((pattern, arrived, released))
        try:
            yield arrived
        finally:
            self._delays.clear()
            released.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection = self.listener.accept()[0]
                threading.Thread(target=self._relay, args=(connection,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            self._open.add(client)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._down:
                self.refused += 1
                client.shutdown(socket.SHUT_RDWR)
            else:
                server.connect(str(self._socket_file))
                back = threading.Thread(target=self._copy, args=(server, client), daemon=True)
                back.start()
                self._copy(client, server)
                back.join()
        self._open.discard(client)

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(2**20):
                if request := _REQUEST.match(data):
                    self.requests.append((request[1].decode(), request[2].decode()))
                    self._wait_if_delayed(b" ".join(request.groups()).decode())
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def _wait_if_delayed(self, request: str) -> None:
        for pattern, arrived, released in self._delays.copy():
            if not arrived.is_set() and re.match(pattern, request):
                arrived.set()
                released.wait()


def has_server() -> bool:
    return shutil.which("weed") is not None


def without_aws_settings(environment: Any) -> dict[str, str]:
    """The user's own account must play no part."""
    return {k: v for k, v in environment.items() if not k.startswith(("AWS_", "FSSPEC_"))}


@contextmanager
def s3_server() -> Iterator[S3Server]:
    """A new server with one empty bucket. It and its data are gone afterwards."""
    with ExitStack() as stack:
        # Short, as it holds sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="s3", dir="/tmp")))
        ports = _free_ports()
        for part in _PARTS:  # It leaves these behind.
            left = Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock")
            stack.callback(left.unlink, missing_ok=True)
        log = stack.enter_context(open(folder / "log", "w"))
        process = stack.enter_context(
            subprocess.Popen(
                _command(folder, ports),
                cwd=folder,
                env={"PATH": os.environ["PATH"], "HOME": str(folder)},
                stdout=log,
                stderr=log,
                process_group=0,
            )
        )
        stack.callback(process.kill)
        server = S3Server(folder / "s3.sock")
        stack.callback(server.listener.close)
        stack.callback(server.listener.shutdown, socket.SHUT_RDWR)
        _wait_until_writable(server, process, folder / "log")
        yield server


def _free_ports() -> dict[str, Any]:
    keys = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in keys]
        return {key: one.getsockname()[1] for key, one in zip(keys, sockets, strict=True)}


def _command(folder: Path, ports: dict[str, Any]) -> list[str]:
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    rights = ["Admin", "Read", "Write", "List"]
    identity = {"name": "tests", "credentials": credentials, "actions": rights}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = ports | {
        "dir": folder,
        "ip": _LOOPBACK,
        "ip.bind": _LOOPBACK,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.ip.bind": _LOOPBACK,
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    words = ["weed", "server", *(f"-{key}={value}" for key, value in options.items())]
    apart = ["setpriv", "--pdeathsig=KILL"]
    apart += ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    apart += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([*apart, "true"], check=True, capture_output=True)
        return [*apart, *words]
    return words


def _wait_until_writable(server: S3Server, process: "subprocess.Popen[bytes]", log: Path) -> None:
    from botocore.exceptions import BotoCoreError, ClientError

    client, deadline = server.client(), time.monotonic() + START_DEADLINE_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(10_000))
            client.delete_object(Bucket=BUCKET, Key="ready")
            return
        time.sleep(0.3)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-4000:]}")
