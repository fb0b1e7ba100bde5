"""Collects the package's messages."""

import logging
from contextlib import contextmanager

from simreal_gen.core.log import plain_text


@contextmanager
def collected(lines=None):
    """Add each message to the list, as standard error would show it."""
    lines = [] if lines is None else lines
    logger, handler = logging.getLogger("simreal_gen"), logging.Handler()
    handler.emit = lambda record: lines.append(plain_text(record))
    logger.addHandler(handler)
    try:
        yield lines
    finally:
        logger.removeHandler(handler)
