"""Routes the package's log records. Importing this module sets that up.

Records go to the handlers of the `simreal_gen` logger, or to standard error if it has none. That
logger is left to the user: its level and handlers never change `run.log` or what `inspect` finds.
"""

import logging
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from tqdm import tqdm

_PUBLIC = logging.getLogger("simreal_gen")
# Per thread, so that commands that run side by side each keep their own records.
_capture: ContextVar[tuple[logging.Handler | None, bool]] = ContextVar(
    "capture", default=(None, True)
)


def plain_text(record: logging.LogRecord) -> str:
    """Return a record's message, with a prefix if it is a warning."""
    return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextmanager
def captured(handler: logging.Handler, *, shown: bool) -> Iterator[None]:
    """Hand this thread's records of every level to `handler`, in place of any outer one."""
    _route()  # `logging.config` resets the children of each logger that it configures.
    token = _capture.set((handler, shown))
    try:
        yield
    finally:
        _capture.reset(token)


def silenced() -> AbstractContextManager[None]:
    """Drop this thread's records, for work whose messages the user has already seen."""
    return captured(logging.NullHandler(), shown=False)


class _Router(logging.Handler):
    def createLock(self) -> None:
        self.lock = None  # One thread's write to a slow store must not hold up the others.

    def handle(self, record: logging.LogRecord) -> bool:
        handler, shown = _capture.get()
        if handler is not None and record.levelno >= handler.level:
            handler.handle(record)
        if not shown or record.levelno < (_PUBLIC.level or logging.INFO):
            return False
        if _PUBLIC.handlers:
            _PUBLIC.handle(record)
        else:
            with suppress(OSError):  # A closed terminal or pipe must not end a long run.
                tqdm.write(plain_text(record), file=sys.stderr)
                sys.stderr.flush()
        return True


def _route() -> None:
    """Send the records of each subpackage to the router."""
    for logger in _SUBPACKAGES:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(_ROUTER)
        logger.propagate = False


_ROUTER = _Router()
_SUBPACKAGES = [
    _PUBLIC.getChild(module.name)
    for module in pkgutil.iter_modules([str(Path(__file__).parents[1])])
]
_route()
