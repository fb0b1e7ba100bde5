"""Requests to an object store through fsspec, with retries and errors that name the fix."""

import itertools
import logging
import math
import os
import random
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.extras import install_line

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT_VARIABLE = "SIMREAL_STORE_PATIENCE_S"
_RETRY_TIMEOUT_S = 300.0
# A store that has never answered is more likely mistyped than down.
_SHORT_RETRY_TIMEOUT_S = 3.0
_MAX_BACKOFF_S = 10.0
_WARN_AFTER_S = 10.0
# One look-up of credentials can use up the short timeout.
_MIN_LOOKUPS = 3
_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")
_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every machine"
_ENDPOINT = "for a server other than Amazon's, set AWS_ENDPOINT_URL"

S3_PROTOCOLS = ("s3", "s3a")
_AZURE_PROTOCOLS = ("abfs", "abfss", "az")
# Otherwise botocore sends `aws-chunked` bodies over HTTPS, which some servers store as they are.
_PLAIN_BODIES = {
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
# Parts of the names of exceptions. A profile or a login stays wrong; a look-up may work next time.
_BAD_CREDENTIALS = "PartialCredentials|UnknownCredential|Profile|ConfigParse|SSO|Login"
_CREDENTIAL_LOOKUP = "Credential|Token|MetadataRetrieval|ClientAuthentication"
_BAD_REQUESTS = ("ParamValidationError", "InvalidRegionError")
_TRANSIENT_CODES = (
    *("RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"),
    *("OperationAborted", "ConditionalRequestConflict", "Throttling", "IDPCommunicationError"),
)

Failure = Literal[
    "outage", "lookup", "missing", "bucket", "certificate", "credentials", "denied", "refused"
]

# A forked child keeps its parent's clients unused: collecting one would close shared sockets.
_clients: dict[tuple[Any, ...], Any] = {}
_answered: dict[tuple[Any, ...], bool] = {}
_short_timeout: ContextVar[bool] = ContextVar("short_timeout", default=False)


class StoreError(SimrealError):
    """A store refused a request or did not answer. This does not mean that a file is missing."""


class Refusal(StoreError):
    """A store has refused a request, and a retry would not help."""


def find_driver(url: str) -> tuple[Any, dict[str, Any]]:
    """Return a URL's fsspec class, and the options that it holds, such as a host or account."""
    import fsspec

    protocol, _, path = url.partition("://")
    try:
        driver = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = f"{str(error).rstrip('.')}."
        if protocol in S3_PROTOCOLS:
            fix = f"It comes with the `s3` extra. {install_line('s3')}"
        raise StoreError(f"{url}: the driver for {protocol}:// is not installed. {fix}") from None
    except ValueError:
        raise StoreError(
            f"{url}: there is no driver for {protocol}://. Name a folder, or s3://bucket/prefix."
        ) from None
    options = dict(driver._get_kwargs_from_urls(url))
    options.pop("version_aware", None)  # gcsfs would take the end of `run#2` for a version.
    _, at, host = path.partition("/")[0].partition("@")
    if at and protocol in _AZURE_PROTOCOLS:
        # adlfs finds the account only in hosts of Azure's public cloud.
        options["account_name"] = host.partition(".")[0]
        options |= {"account_host": host.replace(".dfs.", ".blob.")} if "." in host else {}
    return driver, options


def connect(url: str) -> Any:
    """Create a new client, which looks its credentials up once."""
    import fsspec

    driver, options = find_driver(url)
    options |= {"skip_instance_cache": True, "use_listings_cache": False}
    if url.partition("://")[0] in S3_PROTOCOLS:
        client = _connect_s3(driver, options, fsspec.config.conf.get("s3", {}))
    else:
        client = driver(**options)
    if (account := options.get("account_name")) and account != client.service_client.account_name:
        raise StoreError(
            f"{url}: the connection string is for the account {client.service_client.account_name}"
            f", not {account}. Unset AZURE_STORAGE_CONNECTION_STRING, or change the URL."
        )
    if (loop := getattr(client, "loop", None)) and loop.get_exception_handler() is None:
        loop.set_exception_handler(_ignore_disconnects)
    return client


def _connect_s3(driver: Any, options: dict[str, Any], settings: dict[str, Any]) -> Any:
    # Retrying is done in `request`, and not in two more layers below.
    config = {"retries": {"total_max_attempts": 1}, "read_timeout": 60}
    config |= settings.get("config_kwargs", {})
    client = driver(**options, config_kwargs=_PLAIN_BODIES | config)
    # Amazon's buckets with Object Lock need the checksums.
    if re.search(r"\.amazonaws\.com(\.cn)?$", urlsplit(client.s3.meta.endpoint_url).hostname or ""):
        client = driver(**options, config_kwargs=config)
    client.retries = 1
    return client


def _ignore_disconnects(loop: Any, context: dict[str, Any]) -> None:
    """Log an event loop's errors, except lost connections, whose requests fail anyway."""
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def _classify(error: Exception) -> Failure:
    """Classify an error of s3fs, gcsfs or adlfs. Only "outage" and "lookup" are retried."""
    causes, kind = list(_causes(error)), type(error).__name__
    status, code = next(filter(any, map(_answer, causes[:2])), (0, ""))
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return "certificate"
    if kind == "HTTPClientError" and isinstance(error.__context__, FileNotFoundError):
        return "certificate"  # The CA bundle is missing.
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return "bucket"
    if isinstance(error, FileNotFoundError):
        return "missing"
    if (status >= 500 and status != 501) or status in (408, 429) or code in _TRANSIENT_CODES:
        return "outage"
    if re.search(_BAD_CREDENTIALS, kind):
        return "credentials"
    # gcsfs continues without credentials if it finds none, and gives a 403 neither type nor status.
    if (re.search(_CREDENTIAL_LOOKUP, kind) and not status) or "Anonymous caller" in str(error):
        return "lookup"
    if status in (401, 403) or isinstance(error, PermissionError) or str(error)[:9] == "Forbidden":
        return "denied"
    final = ValueError | TypeError | NotImplementedError | FileExistsError
    return "refused" if status or kind in _BAD_REQUESTS or isinstance(error, final) else "outage"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _answer(error: Any) -> tuple[int, str]:
    """Return the HTTP status and the store's error code, or (0, "") if it did not answer."""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status, response.get("Error", {}).get("Code", "")
    found = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    status = next((one for one in found if isinstance(one, int) and one >= 300), 0)
    return status, getattr(error, "error_code", None) or ""


@contextmanager
def short_retry_timeout() -> Iterator[None]:
    """Give up on an unreachable store within seconds: for clean-up and for periodic writes."""
    token = _short_timeout.set(True)
    try:
        yield
    finally:
        _short_timeout.reset(token)


def request(url: str, action: Callable[[Any], T], writes: bool = False) -> T:
    """Call `action` with the URL's file system, retrying with backoff during an outage."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    store = (url.partition("://")[0], repr(find_driver(url)[1]), *settings)
    key = (os.getpid(), *store)
    # A new worker starts with a write, to a store that its driver has reached.
    waits_long = not _short_timeout.get() and _answered.get(store, writes)
    timeout_s = min(_retry_timeout_s(), math.inf if waits_long else _SHORT_RETRY_TIMEOUT_S)
    start, backoff_s, warned = time.monotonic(), 0.2, False
    for tries in itertools.count(1):
        client = _clients.get(key)
        try:
            client = client or _clients.setdefault(key, connect(url))
            result = action(client)
        except SimrealError:
            raise
        except Exception as error:
            failure, waited_s = _classify(error), time.monotonic() - start
            if failure == "missing" and client:
                _answered[store] = True
                raise FileNotFoundError(2, "No such object", url) from None
            if failure not in ("outage", "lookup"):
                raise Refusal(_message(url, failure, error, waited_s)) from None
            if failure == "lookup":
                _clients.pop(key, None)  # It would keep the answer that there are none.
            if waited_s >= timeout_s and (failure == "outage" or tries >= _MIN_LOOKUPS):
                if waits_long:
                    _answered[store] = False
                raise StoreError(_message(url, failure, error, waited_s)) from None
            if waited_s >= _WARN_AFTER_S and not warned:
                warned = True
                log.warning(f"{url} does not answer. Trying again.")
            # Jitter, so that a thousand workers do not all come back at once.
            time.sleep(backoff_s * random.SystemRandom().uniform(0.5, 1))
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
        else:
            _answered[store] = True
            break
    return result


def _retry_timeout_s() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or str(_RETRY_TIMEOUT_S)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise SimrealError(f"{_TIMEOUT_VARIABLE}={text}: expected seconds, such as 300.")
    return float(text)


def no_bucket_message(url: str) -> str:
    return f"{url}: there is no bucket {url.split('/')[2]}. Create it, or check its name."


def _message(url: str, failure: Failure, error: Exception, waited_s: float) -> str:
    is_s3, detail = url.partition("://")[0] in S3_PROTOCOLS, _redacted(error)
    credentials = _CREDENTIALS if is_s3 else "Check the driver's credentials"
    match failure:
        case "outage":
            hint = f" ({_ENDPOINT})" if is_s3 else ""
            return (
                f"{url}: the store did not answer for {waited_s:.0f} s ({detail}). Check it and "
                f"its address{hint}, then run the same command again."
            )
        case "bucket":
            return no_bucket_message(url)
        case "certificate":
            bundle = "AWS_CA_BUNDLE" if is_s3 else "SSL_CERT_FILE"
            return (
                f"{url}: the server's certificate is not trusted ({detail}). Check its address, or "
                f"name your own authority's file in {bundle}."
            )
        case "lookup" | "credentials":
            return f"{url}: no usable credentials ({detail}). {credentials}."
        case "denied":
            return f"{url}: access is denied ({detail}). {credentials}, with rights to it."
    return f"{url}: the request was refused ({detail}). Check the URL and the settings."


def _redacted(error: Exception) -> str:
    """Return a driver's error as one line, without anything that could be a credential."""
    text = " ".join(str(error).split()) or type(error).__name__
    for name, value in os.environ.items():
        if len(value) > 3 and re.search(
            "SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT)_KEY|CONNECTION_STRING", name
        ):
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)\S*@", "", text)
    return re.sub(r"\?\S*=[^\s\"']*", "", text)[:200].rstrip(".")
