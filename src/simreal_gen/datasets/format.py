"""Names in a data set's folder. `docs/format.md` describes the content."""

from typing import Literal

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
UNFINISHED_EXPORT_NAME = "UNFINISHED-EXPORT.txt"
LOG_NAME, CONFIG_NAME, MODELS_NAME = "run.log", "config.yaml", "models"

Output = Literal["rgb", "depth", "masks"]
ImageFormat = Literal["jpg", "png"]


def shard_name(index: int) -> str:
    return f"shard-{index:06d}.tar"


def shard_index(name: str) -> int:
    return int(name.removeprefix("shard-").removesuffix(".tar"))


def sample_key(scene: int, view: int) -> str:
    return f"{scene:06d}_{view:06d}"


def parse_key(key: str) -> tuple[int, int]:
    """The scene and the view."""
    scene, view = key.split("_")
    return int(scene), int(view)
