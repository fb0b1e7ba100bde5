"""One writer for a prefix in a store, which has no locks and whose clock may not be ours.

The holder rewrites a small object every few seconds. Whoever finds one watches it: if it
changes, the holder lives, and if it does not, the lease is free to take.
"""

import hashlib
import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.client import StoreError, briefly
from simreal_gen.core.storage.location import StorePath

LEASE_FORMAT_VERSION = 1
BEAT_S = 3.0
STALE_BEATS = 7
# Of two that found the lease free, the one that wrote last within this time has it.
SETTLE_S = 1.0


class Lease:
    """`on_beat` is called from a thread of its own, for as long as the lease is held."""

    def __init__(self, path: StorePath, on_beat: Callable[[], None]) -> None:
        self._path, self._on_beat = path, on_beat
        self._owner = secrets.token_hex(16)
        self._beats, self._renewed_at, self._lost = 0, 0.0, False
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def acquire(self) -> bool:
        """False if a living process holds it."""
        found = self._read()
        if found and not _has_ended(found) and self._beats_on(found):
            return False
        self._write()
        time.sleep(SETTLE_S)
        if self._read().get("owner") != self._owner:
            return False
        self._thread.start()
        return True

    def require(self) -> None:
        """Before a write. After a long pause, as by Ctrl-Z, another may have taken over."""
        if time.monotonic() - self._renewed_at > STALE_BEATS * BEAT_S / 2:
            self._renew()
        if self._lost:
            raise SimrealError(
                f"{self._path.parent} was taken over by another run while this one was silent. "
                "Let that one finish."
            )

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        with briefly(), suppress(StoreError):
            if self._read().get("owner") == self._owner:
                self._on_beat()
                self._path.unlink()

    def _beats_on(self, found: dict[str, Any]) -> bool:
        for look in range(3 * STALE_BEATS):
            if look == 6:
                message = f"{self._path.parent} is held by a run that seems to have died. Waiting."
                print(message, file=sys.stderr)
            time.sleep(BEAT_S / 3)
            if (now := self._read()) != found:
                return bool(now)
        return False

    def _keep(self) -> None:
        while not self._lost and not self._released.wait(BEAT_S):
            with briefly(), suppress(StoreError):
                self._renew()
                if not self._lost:
                    self._on_beat()

    def _renew(self) -> None:
        with self._renewing:
            self._lost = self._lost or self._read().get("owner") != self._owner
            if not self._lost:
                self._write()

    def _write(self) -> None:
        self._beats += 1
        started_at = time.monotonic()
        holder = {"owner": self._owner, "machine": _machine(), "pid": os.getpid()}
        content = {"format_version": LEASE_FORMAT_VERSION, **holder, "beat": self._beats}
        self._path.write_bytes(json.dumps(content).encode())
        self._renewed_at = started_at

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}


def _machine() -> str | None:
    """The same for two processes only if they see the same process ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        return None
    return hashlib.sha256((boot + namespace).encode()).hexdigest()[:16]


def _has_ended(holder: dict[str, Any]) -> bool:
    here = _machine()
    return bool(here) and holder.get("machine") == here and not _is_process(holder.get("pid"))


def _is_process(pid: Any) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except (OSError, TypeError, OverflowError):
        pass
    return True
