"""Users' textures: PBR sets, told apart by their files' names, and plain photos."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from simreal_gen.assets.store import cached_arrays, file_hash
from simreal_gen.assets.textures.files import find_images, read_exr, read_srgb
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import images
from simreal_gen.core.storage.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES, decoding, opened

log = logging.getLogger(__name__)


# A packed map's role, and its channels for roughness and metalness. 3 is alpha, and holds gloss.
_PACKED = {"arm": (1, 2), "rma": (0, 1), "mra": (1, 0), "unity": (3, 0)}
_ROLES = {
    "color": "base ?colou?r|albedo ?transparency|colou?r|col|albedo|alb|diffuse|diff",
    "normal_dx": "(?:normal|nor|nrm) ?(?:dx|direct ?x)",
    "normal_gl": "(?:normal|nor|nrm) ?(?:o?gl|open ?gl)",
    "normal": "normals?|norm?|nrml?",
    "arm": "arm|orm|occlusion ?roughness ?metallic|metallic ?roughness",
    "rma": "rmao?",
    "mra": "mrao?",
    "unity": "metallic ?(?:smoothness|gloss)|mask ?map",
    "roughness": "roughness|rough|rgh",
    "gloss": "glossiness|gloss|smoothness",
    "metalness": "metalness|metallic|metal",
    "unused": "(?:ambient ?)?occlusion|(?:rough|mixed) ao|ao|displacement|disp|height|bump|cavity"
    "|curvature|opacity|alpha|mask|emission|emissive|specular(?: ?level)?|spec|spec ior|refl"
    "|translucen(?:t|cy)|transmission|fuzz|preview|thumb(?:nail)?|anisotropy \\w+",
}
_LETTERS = dict.fromkeys(("d", "c", "bc", "b", "a"), "color")
_LETTERS |= {"n": "normal", "r": "roughness", "m": "metalness", "h": "unused", "s": "unused"}
_MAP_NAME = re.compile(
    "(?P<set>.*?)(?:^| )(?:"
    + "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items())
    + r")(?: ?map)?(?: ?\d\d?| var\d| 1001)?"
)
_SIZE = re.compile(r"\b(?:\d+k|\d+x\d+|512|1024|2048|4096|8192)(?: (?:jpg|png|exr|tiff?))?\b")
# Poliigon ends every map's name with its workflow.
_WORKFLOW = re.compile(r"(?<=\dK)_(?:METALNESS|SPECULAR)$")
_CAMEL_CASE = re.compile(r"(?<=[a-z\d])(?=[A-Z][a-z])")
_Sets = dict[tuple[str, str], dict[str | None, list[str]]]


_MAX_SIDE = 1024
_FORMAT = 2
# Sets with more bytes than this are slow to decode, and no smaller than their cached form.
_CACHE_ABOVE_BYTES = 6 * 2**20


@dataclass(frozen=True)
class TextureFiles:
    """A set of maps by their roles, or a photo, which has only "color"."""

    name: str
    paths: dict[str, Path]
    hash: str
    is_photo: bool


def find_textures(key: str, location: str) -> tuple[TextureFiles, ...]:
    """Group a folder's images into sets and photos, and check that all can be read."""
    paths = find_images(key, location, (*IMAGE_SUFFIXES, ".exr", *UNREAD_SUFFIXES))
    names = [name for name, path in paths.items() if _is_exr(path) or images.is_image(path)]
    groups, orphans = _group_maps(names or list(paths), lambda name: _is_normal_map(paths[name]))
    if not groups:
        raise SimrealError(
            f"{key}={location}: found maps such as {orphans[0]}, but no colour map or photo. "
            "Add each set's colour map, named as in Wood01_Color.jpg or wood_diff_1k.jpg."
        )
    if orphans:
        log.info(f"{key}: left out {len(orphans)} map(s) with no colour map, such as {orphans[0]}")
    found = tuple(
        _describe(names["color"], {role: paths[name] for role, name in names.items()})
        for names in sorted(groups, key=lambda names: names["color"])
    )

    def check_all() -> dict[str, Array]:
        log.info(f"Checking {len(found)} textures")
        for texture in found:
            for path in texture.paths.values():
                (read_exr if _is_exr(path) else images.check_image)(path)
        return {"done": np.ones(1, bool)}

    everything = hashlib.sha256("".join(texture.hash for texture in found).encode())
    cached_arrays("textures-checked", everything.hexdigest(), check_all)
    return found


def _is_exr(path: Path) -> bool:
    return path.suffix.lower() == ".exr"


def _is_normal_map(path: Path) -> bool:
    """Return whether an image's pixels, as directions, point out of the surface on average."""
    red, green, blue = _read_values(path).mean(axis=(0, 1))
    return bool(max(abs(red - 128), abs(green - 128)) < 16 and blue > 200)


def _describe(name: str, paths: dict[str, Path]) -> TextureFiles:
    is_photo = len(paths) == 1 and _parse_name(name)[1] != "color"
    digest = hashlib.sha256(f"{_FORMAT} {is_photo}".encode())
    for role, path in sorted(paths.items()):
        digest.update(f"{role} {file_hash(path)}".encode())
    return TextureFiles(name, paths, digest.hexdigest(), is_photo)


def load_texture(files: TextureFiles) -> dict[str, Array]:
    """Load a `Surface`'s maps as squares with a power-of-two side, and "metallic" (1,)."""
    with decoding(files.paths["color"]):
        size = sum(path.stat().st_size for path in files.paths.values())
    if size > _CACHE_ABOVE_BYTES:
        return cached_arrays("textures", files.hash, lambda: _decode(files), required=False)
    return _decode(files)


def _decode(files: TextureFiles) -> dict[str, Array]:
    def read(role: str) -> Array:
        return _square(_read_values(files.paths[role]), crop=False)

    roles = files.paths.keys()
    color = _square(read_srgb(files.paths["color"], _MAX_SIDE), crop=files.is_photo)
    maps = {"color": color, "metallic": np.zeros(1)}
    for role in sorted(roles & _PACKED.keys()):
        packed, (rough, metal) = read(role), _PACKED[role]
        maps["metallic"][0] = packed[..., metal].mean() / 255
        if rough < 3:
            maps["roughness"] = packed[..., rough]
        elif (gloss := _read_alpha(files.paths[role])) is not None:
            maps["roughness"] = 255 - _square(gloss, crop=False)[..., 0]
    if "roughness" in roles:
        maps["roughness"] = read("roughness")[..., 1]
    elif "gloss" in roles:
        maps["roughness"] = 255 - read("gloss")[..., 1]
    if "metalness" in roles:
        maps["metallic"][0] = read("metalness")[..., 1].mean() / 255
    if role := next((r for r in ("normal_gl", "normal_dx", "normal") if r in roles), ""):
        normals = read(role)
        is_directx = role == "normal_dx" or (role == "normal" and _green_points_down(normals))
        maps["normal"] = normals ^ np.array([0, 255 * is_directx, 0], np.uint8)
    return {name: np.ascontiguousarray(pixels) for name, pixels in maps.items()}


def _green_points_down(normals: Array) -> bool:
    """Return whether a normal map is DirectX's. Its gradients have no curl if read rightly."""
    red, green = (normals[..., channel].astype(np.int16) for channel in (0, 1))
    red_downwards = np.sign(np.diff(red[:, 1:] + red[:, :-1], axis=0))
    green_across = np.sign(np.diff(green[1:] + green[:-1], axis=1))
    votes = red_downwards * green_across
    return bool(votes.sum() > 4 * np.sqrt(np.count_nonzero(votes)))  # beyond chance


def _read_values(path: Path) -> Array:
    """Read a non-colour map as uint8 (H, W, 3), ignoring alpha, which is another map."""
    if _is_exr(path):
        return (np.nan_to_num(read_exr(path)).clip(0, 1) * 255 + 0.5).astype(np.uint8)
    with opened(path) as image:
        has_alpha = image.has_transparency_data
    return images.load_rgb(path) if has_alpha else images.read_image(path, _MAX_SIDE)


def _read_alpha(path: Path) -> Array | None:
    if _is_exr(path):
        return None
    with opened(path) as image:
        return np.array(image.getchannel("A").convert("RGB")) if "A" in image.mode else None


def _square(pixels: Array, crop: bool) -> Array:
    """Resize to a power-of-two square: crop a photo, but repeat a map so that it still tiles."""
    import cv2

    height, width = pixels.shape[:2]
    if crop:
        side = min(height, width)
        pixels = pixels[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        height = width = side
    side = min(2 ** round(np.log2(max(height, width))), _MAX_SIDE)
    down, across = (
        min(2 ** round(np.log2(max(height, width) / length)), side) for length in (height, width)
    )
    # Area averaging is slow at odd ratios, and only needed beyond a halving.
    method = cv2.INTER_AREA if max(height, width) >= 2 * side else cv2.INTER_LINEAR
    repeat = cv2.resize(pixels, (side // across, side // down), interpolation=method)
    return np.tile(repeat, (down, across, 1))


def _parse_name(name: str) -> tuple[tuple[str, str], str | None]:
    """Parse a file name into (folder, set), and the map's role if the name gives one."""
    path = PurePosixPath(name)
    stem = path.stem
    if (bare := _WORKFLOW.sub("", stem)) != stem and _parse_name(f"{bare}.png")[1]:
        stem = bare
    spaced = re.sub(r"[\W_]+", " ", _CAMEL_CASE.sub(" ", stem)).lower()
    words = " ".join(_SIZE.sub("", spaced).split())
    if match := _MAP_NAME.fullmatch(words):
        return (str(path.parent), match["set"]), next(role for role in _ROLES if match[role])
    return (str(path.parent), words), None


def _group_maps(
    names: list[str], is_normal_map: Callable[[str], bool]
) -> tuple[list[dict[str, str]], list[str]]:
    """Group file names by role into sets and photos. Also return maps without a colour map."""
    sets: _Sets = defaultdict(lambda: defaultdict(list))
    for name in names:
        owner, role = _parse_name(name)
        sets[owner][role].append(name)
    _join_lettered(sets, is_normal_map)
    groups, orphans = [], []
    for members in sets.values():
        plain, colors = members.pop(None, []), members.pop("color", [])
        others = {str(role): files[0] for role, files in members.items() if role != "unused"}
        is_set = len(members) > 1 or any(
            role.startswith("normal") or _is_surely_map(name) for role, name in others.items()
        )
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


def _join_lettered(sets: _Sets, is_normal_map: Callable[[str], bool]) -> None:
    """Merge game engines' sets, such as T_Wood_D and T_Wood_N, if _N is a normal map."""
    for (folder, words), members in list(sets.items()):
        if words.endswith(" n") and any(map(is_normal_map, members.get(None, ()))):
            whole = sets[folder, words[:-2]]
            for letter, role in _LETTERS.items():
                for name in sets.pop((folder, words[:-1] + letter), {}).get(None, ()):
                    whole["unused" if role in whole else role].append(name)


def _is_surely_map(name: str) -> bool:
    stem = PurePosixPath(name).stem.lower()
    return bool(re.search(r"roughness|metalness|displacement|occlusion|[\W_]\d+k(\b|_)", stem))
