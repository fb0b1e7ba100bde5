"""Requests to a store through fsspec: one client a process, retries, and errors to act on."""

import itertools
import logging
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.drivers import (
    S3_PROTOCOLS,
    Failure,
    StoreError,
    classify,
    connect,
    find_driver,
)

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_VARIABLE = "SIMREAL_STORE_PATIENCE_S"
PATIENCE_S = 300.0
# A store that has never answered is more likely mistyped than down.
BRIEF_PATIENCE_S = 3.0
_LONGEST_PAUSE_S = 10.0
_WARN_AFTER_S = 10.0
_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")
# One look-up of credentials can take all of the brief patience.
_FEWEST_LOOKUPS = 3
_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every machine"
_ENDPOINT = "for a server other than Amazon's, set AWS_ENDPOINT_URL"

# A forked child keeps its parent's clients unused: collecting one would close shared sockets.
_clients: dict[tuple[Any, ...], Any] = {}
_answered: dict[tuple[Any, ...], bool] = {}
_brief: ContextVar[bool] = ContextVar("brief", default=False)


class Refusal(StoreError):
    """A failure that trying again would not mend."""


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
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    store = (url.partition("://")[0], repr(find_driver(url)[1]), *settings)
    key = (os.getpid(), *store)
    # A new worker starts with a write, to a store that its driver has reached.
    patient = not _brief.get() and _answered.get(store, writes)
    patience_s = _patience_s() if patient else min(_patience_s(), BRIEF_PATIENCE_S)
    start, pause_s, warned = time.monotonic(), 0.2, False
    for tries in itertools.count(1):
        client = _clients.get(key)
        try:
            client = client or _clients.setdefault(key, connect(url))
            result = action(client)
        except SimrealError:
            raise
        except Exception as error:
            failure, waited_s = classify(error), time.monotonic() - start
            if failure == "missing" and client:
                _answered[store] = True
                raise FileNotFoundError(2, "No such object", url) from None
            if failure not in ("outage", "lookup"):
                raise Refusal(_message(url, failure, error, waited_s)) from None
            if failure == "lookup":
                _clients.pop(key, None)  # It would keep the answer that there are none.
            if waited_s >= patience_s and (failure == "outage" or tries >= _FEWEST_LOOKUPS):
                if patient:
                    _answered[store] = False
                raise StoreError(_message(url, failure, error, waited_s)) from None
            if waited_s >= _WARN_AFTER_S and not warned:
                warned = True
                log.warning(f"{url} does not answer. Trying again.")
            # At random, so that a thousand workers do not all come back at once.
            time.sleep(pause_s * random.SystemRandom().uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        else:
            _answered[store] = True
            break
    return result


def _patience_s() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(PATIENCE_S)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise SimrealError(f"{PATIENCE_VARIABLE}={text}: expected seconds, such as 300.")
    return float(text)


def no_bucket(url: str) -> str:
    return f"{url}: there is no bucket {url.split('/')[2]}. Create it, or check its name."


def _message(url: str, failure: Failure, error: Exception, waited_s: float) -> str:
    is_s3, told = url.partition("://")[0] in S3_PROTOCOLS, _told(error)
    credentials = _CREDENTIALS if is_s3 else "Check the driver's credentials"
    match failure:
        case "outage":
            hint = f" ({_ENDPOINT})" if is_s3 else ""
            return (
                f"{url}: the store did not answer for {waited_s:.0f} s ({told}). Check it and its "
                f"address{hint}, then run the same command again."
            )
        case "bucket":
            return no_bucket(url)
        case "certificate":
            bundle = "AWS_CA_BUNDLE" if is_s3 else "SSL_CERT_FILE"
            return (
                f"{url}: the server's certificate is not trusted ({told}). Check its address, or "
                f"name your own authority's file in {bundle}."
            )
        case "lookup" | "credentials":
            return f"{url}: no usable credentials ({told}). {credentials}."
        case "denied":
            return f"{url}: access is denied ({told}). {credentials}, with rights to it."
    return f"{url}: the request was refused ({told}). Check the URL and the settings."


def _told(error: Exception) -> str:
    """One line of a driver's error, without anything that could be a credential."""
    text = " ".join(str(error).split()) or type(error).__name__
    for name, value in os.environ.items():
        if len(value) > 3 and re.search(
            "SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT)_KEY|CONNECTION_STRING", name
        ):
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)\S*@", "", text)
    return re.sub(r"\?\S*=[^\s\"']*", "", text)[:200].rstrip(".")
