"""Imports the package's modules, and says how to install an optional extra that is missing."""

import importlib
import json
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from simreal_gen.core.errors import SimrealError

if TYPE_CHECKING:
    from importlib.metadata import Distribution

EXTRAS = {
    "train": ("torch", "torchvision", "timm", "safetensors", "pycocotools", "matplotlib"),
    "onnx": ("onnx", "onnxruntime"),
}


def require_platform() -> None:
    """Refuse to run on Windows, which lacks the file locks, process groups and signals used."""
    if sys.platform == "win32":
        raise SimrealError(
            "simreal-gen does not run on Windows itself. Install it in WSL 2: "
            "https://learn.microsoft.com/windows/wsl/install"
        )


def import_with_extras(module: str) -> Any:
    """Import a module, or say which extra it lacks."""
    require_platform()
    importlib.import_module("simreal_gen.core.log")  # here, so that `--help` need not load it
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise (missing_extra(error) or error) from None


def missing_extra(error: ModuleNotFoundError) -> SimrealError | None:
    """Return an error with the install command, if the missing module belongs to an extra."""
    package = (error.name or "").partition(".")[0]
    for extra, packages in EXTRAS.items():
        if package in packages:
            return SimrealError(
                f"this needs {package}, which comes with the `{extra}` extra. {install_line(extra)}"
            )
    return None


def install_line(extra: str) -> str:
    """Return a sentence with the command that installs an extra from the package's own source.

    The project is in no index, so its bare name could fetch someone else's package.
    """
    from importlib.metadata import distribution  # slow to import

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


def _install_command(package: "Distribution") -> str:
    """Return `pip install` for this very Python, whose environment may not be active."""
    python = shlex.quote(sys.executable)
    if (package.read_text("INSTALLER") or "").strip() == "uv":  # whose environments have no pip
        return f"uv pip install --python {python}"
    return f"{python} -m pip install"


def _requirements(package: "Distribution", extra: str) -> list[str]:
    """List an extra's packages, for when the wheel or the clone is no longer there."""
    entries = (entry.partition(";") for entry in package.requires or [])
    return [name.strip() for name, _, marker in entries if f"extra == '{extra}'" in marker]
