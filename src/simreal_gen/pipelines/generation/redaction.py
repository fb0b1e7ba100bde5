"""Takes paths, photos' names and host names out of the lines of a set's `run.log`."""

import os
import re
import socket
from collections.abc import Iterable

from simreal_gen.core.cache import cache_root
from simreal_gen.core.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES

_ADDRESS = r"(?:\d{1,3}(?:\.\d{1,3}){3}|\[?(?:[0-9a-f]*:){3,7}[0-9a-f]+\]?)"
_HOST = re.compile(rf"\S+ \({_ADDRESS}\)|(?<![\w.]){_ADDRESS}(?::\d+)?(?!\w)|(?<=host=)\S+")
_START = r"(?<![^\s'\"`(\[{=])"
# A path may hold spaces: any later word with a slash in it may still belong to it.
_REST = r"(?:[^\n]*/)?\S*?(?=[.,;:)'\"`]*(?:\s|$))"
_ABOUT_PHOTOS = re.compile(r"(Warning: )?(backgrounds|textures|cell_textures|hdris)[:=]")


def redacted(message: str, places: Iterable[str]) -> str:
    """The message without any absolute path or URL, nor these places, which may be relative."""
    suffixes = set(re.findall(r"\.\w+", message.lower()))
    if _ABOUT_PHOTOS.match(message) or suffixes & {*IMAGE_SUFFIXES, *UNREAD_SUFFIXES}:
        return "A message that may name photos is left out."
    known = {*places, os.getcwd(), os.path.expanduser("~"), str(cache_root())}
    whole = "|".join(re.escape(place) for place in sorted(known, key=len, reverse=True))
    message = re.sub(rf"{_START}(?:(?:{whole})(?!\w)|\w+://|~?/(?=\S)){_REST}", "<path>", message)
    host = rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])"
    return re.sub(host, "<host>", _HOST.sub("<host>", message))
