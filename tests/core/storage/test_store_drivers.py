"""TLS, credentials and other clouds' drivers, against mocks on loopback."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from benchmarks.s3_server import without_aws_settings
from simreal_gen.core.storage import StoreError, client, copy_file, locate, write_file
from simreal_gen.core.storage import client as drivers

pytest.importorskip("s3fs", reason="needs the `s3` extra")
INTERNAL_ERROR_ALERT = bytes([21, 3, 3, 0, 2, 2, 80])
ROLE = {"AccessKeyId": "role", "SecretAccessKey": "secret", "Token": "t0ken", "Code": "Success"}


class Handler(BaseHTTPRequestHandler):
    """Stores a body as it comes. Outside the bucket it gives out credentials, after `failures`."""

    def do_PUT(self):
        if not self.path.startswith("/sets/"):
            return self.answer(200, b"session")
        size = self.headers["Content-Length"]
        self.server.objects[self.path] = self.rfile.read(int(size)) if size else b"(in chunks)"
        self.answer(200, b"")

    def do_GET(self):
        if self.server.failures:
            self.server.failures -= 1
            return self.answer(500, b"")
        role = json.dumps(ROLE | {"Expiration": "2999-01-01T00:00:00Z"}).encode()
        self.answer(200, b"role" if self.path.endswith("/") else role)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def handle_expect_100(self):
        self.send_response_only(100)
        self.end_headers()
        return True

    def log_message(self, *_):
        pass

    protocol_version = "HTTP/1.1"


class Server(ThreadingHTTPServer):
    tls, alerts, failures, connections = None, 0, 0, 0

    def get_request(self):
        connection, address = self.socket.accept()
        self.connections += 1
        if self.alerts:
            self.alerts -= 1
            with connection:
                connection.recv(2**16)
                connection.sendall(INTERNAL_ERROR_ALERT)
                connection.shutdown(socket.SHUT_WR)
            raise ConnectionError
        return self.tls.wrap_socket(connection, True) if self.tls else connection, address


@contextmanager
def serving(tls=None):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.tls, server.objects = tls, {}
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs `openssl`")
    file = tmp_path_factory.mktemp("tls") / "certificate.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words += " -addext subjectAltName=IP:127.0.0.1 -out certificate.pem -keyout key.pem"
    subprocess.run(words.split(), cwd=file.parent, check=True, capture_output=True)
    return file


@pytest.fixture
def store(certificate, monkeypatch):
    """An HTTPS server, and an environment that leads to it and to no other."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    for name in os.environ.keys() - without_aws_settings(os.environ).keys():
        monkeypatch.delenv(name)
    with serving(tls) as server:
        for name, value in {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_CA_BUNDLE": str(certificate),
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_server_gets_plain_bodies_over_tls(store, certificate):
    write_file(locate("s3://sets/bytes"), b"as it is")
    copy_file(certificate, locate("s3://sets/file"))
    assert store.objects == {"/sets/bytes": b"as it is", "/sets/file": certificate.read_bytes()}


def test_amazon_keeps_its_checksums(store, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    config = drivers.connect("s3://sets/a").s3.meta.config  # Connecting makes no request.
    assert config.request_checksum_calculation == "when_supported"


def test_a_tls_alert_is_retried(store):
    store.alerts = 2
    write_file(locate("s3://sets/a"), b"data")
    assert (store.alerts, store.objects) == (0, {"/sets/a": b"data"})


def test_an_untrusted_certificate_is_final(store, monkeypatch):
    monkeypatch.delenv("AWS_CA_BUNDLE")
    with pytest.raises(StoreError, match=r"certificate is not trusted.*AWS_CA_BUNDLE"):
        write_file(locate("s3://sets/a"), b"data")
    assert store.connections == 1


def test_a_missing_file_of_authorities_is_not_taken_for_a_missing_object(store, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", "/no/such.pem")
    with pytest.raises(StoreError, match="AWS_CA_BUNDLE"):
        locate("s3://sets/a").exists()


@pytest.mark.parametrize(
    ("variable", "path", "failures"),
    [
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "/", 2),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "/role", 3),  # botocore itself tries three times
    ],
)
def test_a_failed_look_up_of_a_role_is_retried(store, monkeypatch, variable, path, failures):
    with serving() as roles:
        roles.failures = failures
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", roles.url)
        monkeypatch.setenv(variable, roles.url + path)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
        write_file(locate("s3://sets/a"), b"data")
    assert (roles.failures, store.objects) == (0, {"/sets/a": b"data"})


@pytest.fixture
def driver(monkeypatch):
    """Stands in for gcsfs and adlfs, and raises `errors` before it writes."""

    class Driver(MemoryFileSystem):
        protocol = ("gs", "abfs")
        errors, written, connection_string = [], [], None

        def __init__(self, account_name="of-the-environment", account_host=None, **options):
            super().__init__(**options)
            self.host = account_host
            self.service_client = SimpleNamespace(
                account_name=self.connection_string or account_name
            )

        def pipe_file(self, path, value):
            if self.errors:
                raise self.errors.pop()
            self.written.append((self.service_client.account_name, self.host))

    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda _: Driver)
    monkeypatch.setattr(client, "_clients", {})
    return Driver


def error(name, text="", **fields):
    return type(name, (Exception,), fields)(text)


@pytest.mark.parametrize(
    ("raised", "message"),
    [
        (OSError("Forbidden: b/sets/o\nno storage.objects.create access"), "access is denied"),
        (error("HttpError", "Invalid Credentials", code=401), "access is denied"),
        (error("HttpError", code=409), "was refused"),
        (error("HttpResponseError", status_code=403), "access is denied"),
        (error("ClientAuthenticationError", status_code=403), "access is denied"),
        (
            error("ResourceNotFoundError", status_code=404, error_code="ContainerNotFound"),
            "no bucket",
        ),
        (FileNotFoundError("b/sets/o"), "no bucket"),
    ],
)
def test_a_refusal_of_another_cloud_is_final(driver, raised, message):
    driver.errors.append(raised)
    with pytest.raises(StoreError, match=message):
        write_file(locate("gs://sets/a"), b"")


@pytest.mark.parametrize(
    "raised",
    [
        error("HttpError", code=503),
        error("HttpError", "Anonymous caller does not have access", code=401),
        error("HttpResponseError", status_code=429),
        error("CredentialUnavailableError", status_code=None),
    ],
)
def test_an_outage_of_another_cloud_is_retried(driver, raised):
    driver.errors.append(raised)
    write_file(locate("gs://sets/a"), b"")
    assert len(driver.written) == 1


def test_data_goes_to_the_account_that_the_url_names(driver):
    for place in ("sets@one.dfs.core.windows.net", "sets@two.dfs.core.chinacloudapi.cn", "sets"):
        write_file(locate(f"abfs://{place}/a"), b"")
    assert driver.written == [
        ("one", "one.blob.core.windows.net"),
        ("two", "two.blob.core.chinacloudapi.cn"),
        ("of-the-environment", None),
    ]
    driver.connection_string = "other"
    with pytest.raises(StoreError, match="the account other, not three"):
        write_file(locate("abfs://sets@three.dfs.core.windows.net/a"), b"")
