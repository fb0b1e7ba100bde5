"""How to add an extra to this installation."""

import json
import os
import shlex
import sys
from importlib.metadata import Distribution, distribution
from urllib.parse import unquote, urlsplit


def install_line(extra: str) -> str:
    """A sentence with the command, which takes the package from where it came before.

    The project is in no index, so its bare name could fetch someone else's package.
    """
    package = distribution("simreal-gen")
    source = json.loads(package.read_text("direct_url.json") or "{}")
    install, url = _install_command(package), source.get("url", "")
    parts = urlsplit(url)
    if not url or (parts.scheme == "file" and not os.path.exists(unquote(parts.path))):
        return f"Run: {install} {shlex.join(_requirements(package, extra))}"
    if "dir_info" in source:
        return f'In {unquote(parts.path)}, run: {install} ".[{extra}]"'
    if vcs := source.get("vcs_info"):
        # The pip that comes with Python 3.11 refuses `name @ git+file:///`, for want of a host.
        url = url.replace("file:///", "file://localhost/", 1)
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f'Run: {install} "simreal-gen[{extra}] @ {url}"'


def _install_command(package: Distribution) -> str:
    """It names this Python: the environment may not be active, and `pip` then is another's."""
    python = shlex.quote(sys.executable)
    if (package.read_text("INSTALLER") or "").strip() == "uv":  # whose environments have no pip
        return f"uv pip install --python {python}"
    return f"{python} -m pip install"


def _requirements(package: Distribution, extra: str) -> list[str]:
    """The extra's own packages, for when the wheel or the clone has gone."""
    entries = (entry.partition(";") for entry in package.requires or [])
    return [name.strip() for name, _, marker in entries if f"extra == '{extra}'" in marker]
