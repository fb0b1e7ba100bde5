"""Users' textures: PBR sets, told apart by their files' names, and plain photos."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from simreal_gen.assets.images import find_images, read_exr
from simreal_gen.assets.store import cached_arrays, file_hash
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import check_image, decoding, read_image

MAX_SIDE = 1024
_FORMAT = 1
_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".tga", ".exr")
# Sets with more bytes than this are slow to decode, and no smaller than their cached form.
_CACHE_ABOVE_BYTES = 6 * 2**20

_ROLES = {
    "color": "base ?colou?r|colou?r|col|albedo|diffuse|diff",
    "normal_dx": "(?:normal|nor|nrm) ?(?:dx|directx)",
    "normal": "(?:normal|nor|nrm)(?: ?(?:gl|opengl))?",
    "roughness": "roughness|rough",
    "gloss": "glossiness|gloss",
    "arm": "arm|orm|occlusionroughnessmetallic",
    "metalness": "metalness|metallic|metal",
    "unused": "ambient ?occlusion|rough ao|ao|displacement|disp|height|bump|opacity|alpha|mask"
    "|emission|emissive|specular|spec|spec ior|refl|translucent|preview|anisotropy \\w+",
}
_MAP_NAME = re.compile(
    "(?P<set>.*?)(?:^| )(?:"
    + "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items())
    + r")(?: ?\d\d?| var\d)?"
)
_RESOLUTION = re.compile(r"\b\d+k(?: (?:jpg|png|exr))?\b")


@dataclass(frozen=True)
class TextureFiles:
    """A set of maps by their roles, or a photo, which has only "color"."""

    name: str
    paths: dict[str, Path]
    hash: str
    is_photo: bool


def find_textures(
    key: str, location: str, report: Callable[[str], None]
) -> tuple[TextureFiles, ...]:
    """Group a folder's images into sets and photos, and check that all can be read."""
    paths = find_images(key, location, _SUFFIXES)
    groups, orphans = _group(list(paths))
    if not groups:
        raise SimrealError(
            f"{key}={location}: found maps such as {orphans[0]}, but no colour map or photo. "
            "Add each set's colour map, named as in Wood01_Color.jpg or wood_diff_1k.jpg."
        )
    if orphans:
        report(f"{key}: left out {len(orphans)} map(s) with no colour map, such as {orphans[0]}")
    found = tuple(
        _describe(names["color"], {role: paths[name] for role, name in names.items()})
        for names in sorted(groups, key=lambda names: names["color"])
    )

    def check_all() -> dict[str, Array]:
        report(f"Checking {len(found)} textures")
        for texture in found:
            for path in texture.paths.values():
                (read_exr if path.suffix.lower() == ".exr" else check_image)(path)
        return {"done": np.ones(1, bool)}

    everything = hashlib.sha256("".join(texture.hash for texture in found).encode())
    cached_arrays("textures-checked", everything.hexdigest(), check_all)
    return found


def _parse(name: str) -> tuple[tuple[str, str], str | None]:
    """A file's folder and set, and its role in that set if its name gives one."""
    path = PurePosixPath(name)
    words = " ".join(_RESOLUTION.sub("", re.sub(r"[\W_]+", " ", path.stem.lower())).split())
    if match := _MAP_NAME.fullmatch(words):
        return (str(path.parent), match["set"]), next(role for role in _ROLES if match[role])
    return (str(path.parent), words), None


def _group(names: list[str]) -> tuple[list[dict[str, str]], list[str]]:
    """File names by role for each set or photo, and the maps that belong to no colour map."""
    sets: defaultdict[tuple[str, str], defaultdict[str | None, list[str]]]
    sets = defaultdict(lambda: defaultdict(list))
    for name in names:
        owner, role = _parse(name)
        sets[owner][role].append(name)
    groups, orphans = [], []
    for members in sets.values():
        plain, colors = members.pop(None, []), members.pop("color", [])
        others = {str(role): files[0] for role, files in members.items() if role != "unused"}
        is_set = bool({"normal", "normal_dx"} & others.keys()) or len(members) > 1
        if colors and members:  # a plain name beside them is the publisher's preview
            groups += [{"color": name, **others} for name in colors]
        elif plain and is_set:
            groups += [{"color": name, **others} for name in plain]
        else:
            rest = [name for files in members.values() for name in files]
            # On its own, sheet_metal.jpg or robot_arm.jpg is a photo.
            lone = [] if is_set else [name for name in rest if not _is_surely_map(name)]
            groups += [{"color": name} for name in plain + colors + lone]
            orphans += [name for name in rest if name not in lone]
    return groups, orphans


def _is_surely_map(name: str) -> bool:
    stem = PurePosixPath(name).stem.lower()
    return bool(re.search(r"roughness|metalness|displacement|occlusion|[\W_]\d+k(\b|_)", stem))


def _describe(name: str, paths: dict[str, Path]) -> TextureFiles:
    is_photo = len(paths) == 1 and _parse(name)[1] != "color"
    digest = hashlib.sha256(f"{_FORMAT} {is_photo}".encode())
    for role, path in sorted(paths.items()):
        with decoding(path):
            digest.update(f"{role} {file_hash(path)}".encode())
    return TextureFiles(name, paths, digest.hexdigest(), is_photo)


def load_texture(files: TextureFiles) -> dict[str, Array]:
    """The maps of a `Surface`, square with a side that is a power of two, and "metallic" (1,)."""
    with decoding(files.paths["color"]):
        size = sum(path.stat().st_size for path in files.paths.values())
    if size > _CACHE_ABOVE_BYTES:
        return cached_arrays("textures", files.hash, lambda: _decode(files), required=False)
    return _decode(files)


def _decode(files: TextureFiles) -> dict[str, Array]:
    def read(role: str) -> Array:
        return _square(_read_map(files.paths[role], role), crop=files.is_photo)

    roles = files.paths.keys()
    maps = {"color": read("color"), "metallic": np.zeros(1)}
    if "arm" in roles:
        packed = read("arm")
        maps["roughness"], maps["metallic"][0] = packed[..., 1], packed[..., 2].mean() / 255
    if "roughness" in roles:
        maps["roughness"] = read("roughness")[..., 1]
    elif "gloss" in roles:
        maps["roughness"] = 255 - read("gloss")[..., 1]
    if "metalness" in roles:
        maps["metallic"][0] = read("metalness")[..., 1].mean() / 255
    if "normal" in roles:
        maps["normal"] = read("normal")
    elif "normal_dx" in roles:
        maps["normal"] = read("normal_dx") ^ np.array([0, 255, 0], np.uint8)  # green points down
    return {name: np.ascontiguousarray(pixels) for name, pixels in maps.items()}


def _read_map(path: Path, role: str) -> Array:
    if path.suffix.lower() != ".exr":
        return read_image(path, MAX_SIDE)
    values = np.nan_to_num(read_exr(path)).clip(0, 1)
    return linear_to_bytes(values) if role == "color" else (values * 255 + 0.5).astype(np.uint8)


def _square(pixels: Array, crop: bool) -> Array:
    """Crop a photo to its middle. Repeat an oblong map instead, so that it still tiles."""
    import cv2

    height, width = pixels.shape[:2]
    if crop:
        side = min(height, width)
        pixels = pixels[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        height = width = side
    side = min(2 ** round(np.log2(max(height, width))), MAX_SIDE)
    down, across = (
        min(2 ** round(np.log2(max(height, width) / length)), side) for length in (height, width)
    )
    # Area averaging is slow at odd ratios, and only needed beyond a halving.
    method = cv2.INTER_AREA if max(height, width) >= 2 * side else cv2.INTER_LINEAR
    repeat = cv2.resize(pixels, (side // across, side // down), interpolation=method)
    return np.tile(repeat, (down, across, 1))
