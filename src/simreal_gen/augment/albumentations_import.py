"""The one place that imports albumentations."""

import importlib
import os
import sys
from functools import cache
from typing import Any

_TORCH_BRIDGE = "albumentations.pytorch"
_TORCH_TRANSFORMS = ("ToTensorV2", "ToTensor3D")


@cache
def import_albumentations() -> Any:
    """The albumentations module, imported without its update check and without loading torch.

    Torch stays importable, and albumentations' tensor transforms load on first use.
    """
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    if "albumentations" in sys.modules or sys.modules.get("torch") is not None:
        return importlib.import_module("albumentations")
    # A None entry makes that import fail, which albumentations takes for "no torch installed".
    modules: dict[str, Any] = sys.modules
    modules[_TORCH_BRIDGE] = None
    try:
        albumentations = importlib.import_module("albumentations")
    finally:
        modules.pop(_TORCH_BRIDGE, None)
    vars(albumentations)["__getattr__"] = _torch_transform
    return albumentations


def _torch_transform(name: str) -> Any:
    if name != "pytorch" and name not in _TORCH_TRANSFORMS:
        raise AttributeError(f"module 'albumentations' has no attribute {name!r}")
    try:
        bridge = importlib.import_module(_TORCH_BRIDGE)
    except ImportError as error:
        raise AttributeError(f"albumentations.{name} needs torch") from error
    return bridge if name == "pytorch" else getattr(bridge, name)
