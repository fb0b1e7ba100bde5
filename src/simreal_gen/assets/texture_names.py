"""Groups image files into PBR sets by the names that publishers and exporters give them."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath

# A packed map's role, and its channels for roughness and metalness. 3 is alpha, and holds gloss.
PACKED = {"arm": (1, 2), "rma": (0, 1), "mra": (1, 0), "unity": (3, 0)}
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


def parse_name(name: str) -> tuple[tuple[str, str], str | None]:
    """A file's folder and set, and its role in that set if its name gives one."""
    path = PurePosixPath(name)
    stem = path.stem
    if (bare := _WORKFLOW.sub("", stem)) != stem and parse_name(f"{bare}.png")[1]:
        stem = bare
    spaced = re.sub(r"[\W_]+", " ", _CAMEL_CASE.sub(" ", stem)).lower()
    words = " ".join(_SIZE.sub("", spaced).split())
    if match := _MAP_NAME.fullmatch(words):
        return (str(path.parent), match["set"]), next(role for role in _ROLES if match[role])
    return (str(path.parent), words), None


def group_maps(
    names: list[str], is_normal_map: Callable[[str], bool]
) -> tuple[list[dict[str, str]], list[str]]:
    """File names by role for each set or photo, and the maps that belong to no colour map."""
    sets: _Sets = defaultdict(lambda: defaultdict(list))
    for name in names:
        owner, role = parse_name(name)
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
    """Game engines' T_Wood_D and T_Wood_N are one set, unlike photos with a letter each."""
    for (folder, words), members in list(sets.items()):
        if words.endswith(" n") and any(map(is_normal_map, members.get(None, ()))):
            whole = sets[folder, words[:-2]]
            for letter, role in _LETTERS.items():
                for name in sets.pop((folder, words[:-1] + letter), {}).get(None, ()):
                    whole["unused" if role in whole else role].append(name)


def _is_surely_map(name: str) -> bool:
    stem = PurePosixPath(name).stem.lower()
    return bool(re.search(r"roughness|metalness|displacement|occlusion|[\W_]\d+k(\b|_)", stem))
