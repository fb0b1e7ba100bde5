"""Requests to a store through fsspec: one client a process, retries, and errors to act on."""

import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.extras import install_line

T = TypeVar("T")

PATIENCE_VARIABLE = "SIMREAL_STORE_PATIENCE_S"
PATIENCE_S = 300.0
# A store that has never answered is more likely mistyped than down.
BRIEF_PATIENCE_S = 3.0
_LONGEST_PAUSE_S = 10.0
_WARN_AFTER_S = 10.0
_S3 = ("s3", "s3a")
_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every machine"
_ENDPOINT = "for a server other than Amazon's, set AWS_ENDPOINT_URL"
_NO_CREDENTIALS = ("Credential", "Profile", "Token", "SSO", "ConfigParse")
_BAD_REQUESTS = ("ParamValidationError", "InvalidRegionError", "SSLError")

# A forked child keeps its parent's clients unused: collecting one would close shared sockets.
_clients: dict[tuple[Any, ...], Any] = {}
_answered: dict[tuple[Any, ...], bool] = {}
_brief: ContextVar[bool] = ContextVar("brief", default=False)


class StoreError(SimrealError):
    """A store refuses or does not answer. This says nothing about the files in it."""


@contextmanager
def briefly() -> Iterator[None]:
    """Do not sit out an outage: for tidying up, and for what is soon tried again anyway."""
    token = _brief.set(True)
    try:
        yield
    finally:
        _brief.reset(token)


def request(url: str, action: Callable[[Any], T], writes: bool = False) -> T:
    """Call `action` with the URL's file system, again and again while the store is unreachable."""
    protocol = url.partition("://")[0]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    store = (protocol, *settings)
    # A new worker starts with a write, to a store that its driver has reached.
    patient = not _brief.get() and _answered.get(store, writes)
    patience_s = _patience_s() if patient else min(_patience_s(), BRIEF_PATIENCE_S)
    start, pause_s, warned = time.monotonic(), 0.2, False
    while True:
        client = _client(url, store)
        try:
            result = action(client)
        except SimrealError:
            raise
        except Exception as error:
            if refusal := _refusal(url, error):
                raise StoreError(refusal) from None
            if isinstance(error, FileNotFoundError):
                _answered[store] = True
                raise FileNotFoundError(2, "No such object", url) from None
            waited_s = time.monotonic() - start
            if waited_s >= patience_s:
                if patient:
                    _answered[store] = False
                hint = f" ({_ENDPOINT})" if protocol in _S3 else ""
                raise StoreError(
                    f"{url}: the store did not answer for {waited_s:.0f} s ({_told(error)}). Check "
                    f"it and its address{hint}, then run the same command again."
                ) from None
            if waited_s >= _WARN_AFTER_S and not warned:
                warned = True
                with suppress(OSError):
                    print(f"Warning: {url} does not answer. Trying again.", file=sys.stderr)
            # At random, so that a thousand workers do not all come back at once.
            time.sleep(pause_s * random.SystemRandom().uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        else:
            _answered[store] = True
            return result


def _patience_s() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(PATIENCE_S)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise SimrealError(f"{PATIENCE_VARIABLE}={text}: expected seconds, such as 300.")
    return float(text)


def _client(url: str, store: tuple[Any, ...]) -> Any:
    key = (os.getpid(), *store)
    if key not in _clients:
        _clients.setdefault(key, _connect(url, store[0]))
    return _clients[key]


def _connect(url: str, protocol: str) -> Any:
    import fsspec

    try:
        driver = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = f"{str(error).rstrip('.')}."
        if protocol in _S3:
            fix = f"It comes with the `s3` extra. {install_line('s3')}"
        raise StoreError(f"{url}: the driver for {protocol}:// is not installed. {fix}") from None
    except ValueError:
        raise StoreError(
            f"{url}: there is no driver for {protocol}://. Name a folder, or s3://bucket/prefix."
        ) from None
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if protocol in _S3:
        # Retrying is done here, once, and not in two more layers below.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}, "read_timeout": 60} | own
    try:
        client = driver(**options)
    except Exception as error:
        raise StoreError(f"{url}: its driver did not start ({_told(error)}).") from None
    if protocol in _S3:
        client.retries = 1
    if (loop := getattr(client, "loop", None)) and loop.get_exception_handler() is None:
        loop.set_exception_handler(_unless_disconnected)
    return client


def _unless_disconnected(loop: Any, context: dict[str, Any]) -> None:
    """aiohttp would print a traceback for each cut upload, though its request fails as well."""
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def _refusal(url: str, error: Exception) -> str | None:
    """The message for a failure that trying again would not mend."""
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
    response = response if isinstance(response, dict) else {}
    code = response.get("Error", {}).get("Code", "")
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    kind = type(error).__name__
    protocol, _, path = url.partition("://")
    credentials = _CREDENTIALS if protocol in _S3 else "Check the driver's credentials"
    if code == "NoSuchBucket":
        return f"{url}: there is no bucket {path.partition('/')[0]}. Create it, or check its name."
    if any(word in kind for word in _NO_CREDENTIALS):
        return f"{url}: no usable credentials ({_told(error)}). {credentials}."
    if isinstance(error, FileNotFoundError) or status >= 500 or status in (408, 429):
        return None
    if code in ("RequestTimeout", "IncompleteBody", "BadDigest", "OperationAborted"):
        return None
    if isinstance(error, PermissionError):
        return f"{url}: access is denied ({_told(error)}). {credentials}, with rights to it."
    if status or kind in _BAD_REQUESTS or isinstance(error, ValueError | NotImplementedError):
        return f"{url}: the request was refused ({_told(error)}). Check the URL and the settings."
    return None


def _told(error: Exception) -> str:
    """One line of a driver's error, without anything that could be a credential."""
    text = " ".join(str(error).split()) or type(error).__name__
    for name, value in os.environ.items():
        if len(value) > 3 and re.search("SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT)_KEY", name):
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)\S*@", "", text)
    return re.sub(r"\?\S*=[^\s\"']*", "", text)[:200].rstrip(".")
