"""Where prepared assets, compiled kernels and back-end environments are kept."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    """`SIMREAL_CACHE` if set, else the platform's cache folder. Safe to delete between runs."""
    return Path(os.environ.get("SIMREAL_CACHE") or platformdirs.user_cache_dir("simreal-gen"))
