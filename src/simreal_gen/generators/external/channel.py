"""The child's end of the worker protocol.

A request is one line on stdin that names a method; its arguments are in `request.json`. The child
writes the method's arrays to `reply.npz`, then a marked line to stdout. All other output is log.
"""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

REPLY_MARK = b"@@simreal-gen-reply@@"
REQUEST_FILE = "request.json"
REPLY_FILE = "reply.npz"


class Channel:
    """The child's pipes for the parent's requests and its own replies.

    Open it before the renderer starts, as renderers redirect stdout and prompt on stdin.
    """

    def __init__(self) -> None:
        self.folder = Path(__file__).parent
        self._requests = os.fdopen(os.dup(0), encoding="ascii")
        self._replies = os.dup(1)
        # A prompt, such as one for a licence, must fail at once and never read a request.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def serve(self, worker: object) -> None:
        """Call the worker's methods until the parent hangs up. Any failure ends the process."""
        status = 0
        try:
            for line in self._requests:
                arguments = json.loads((self.folder / REQUEST_FILE).read_text("utf-8"))
                self._reply(getattr(worker, line.strip())(**arguments) or {})
        except BaseException:
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        # The renderers' own shutdowns can crash, hang or hide the status.
        os._exit(status)

    def _reply(self, arrays: dict[str, Any]) -> None:
        np.savez(self.folder / REPLY_FILE, **arrays)
        os.write(self._replies, REPLY_MARK + b"\n")
