"""glTF 2.0 and GLB: the default scene, as it stands before any animation."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import count, takewhile

import numpy as np
from scipy.spatial.transform import Rotation

from simreal_gen.assets.formats.gltf_buffers import Gltf, Json
from simreal_gen.assets.formats.gltf_materials import IMAGE_EXTENSIONS, Materials
from simreal_gen.assets.formats.limits import check_triangles, descend
from simreal_gen.assets.formats.numbers import take
from simreal_gen.assets.formats.pieces import Piece, place
from simreal_gen.assets.formats.polygons import strip_triangles
from simreal_gen.assets.formats.source import Source
from simreal_gen.core.arrays import Array

_TRIANGLES, _STRIP, _FAN = 4, 5, 6  # lower modes are points and lines, which have no surface
_INSTANCING, _VISIBILITY = "EXT_mesh_gpu_instancing", "KHR_node_visibility"
# The starts of the names of extensions that are read, or that leave shape and base colour alone.
_KNOWN = (_INSTANCING, _VISIBILITY, "KHR_mesh_quantization", "KHR_texture_transform")
_HARMLESS = ("KHR_materials_", "KHR_lights_", "EXT_lights_", "KHR_xmp", "KHR_animation_pointer")
_COMPRESSIONS = {"KHR_draco_mesh_compression": "Draco", "KHR_texture_basisu": "KTX2"}
_COMPRESSIONS |= dict.fromkeys(("EXT_meshopt_compression", "KHR_meshopt_compression"), "meshopt")


def read_gltf(source: Source) -> list[Piece]:
    """Read each placed copy of each mesh, in metres."""
    file, source.up_axis = Gltf(source), "y"
    for name in file.header.get("extensionsRequired", []):
        if name in _COMPRESSIONS:
            raise source.refusal(f"{_COMPRESSIONS[name]} compression ({name})", "uncompressed")
        if not name.startswith(_KNOWN + IMAGE_EXTENSIONS + _HARMLESS):
            raise source.refusal(f"the required extension {name}", "without it")
    shown = list(_shown_meshes(file))
    triangles = cache(lambda mesh: sum(_count(file, each) for each in _primitives(file, mesh)))
    check_triangles(source.path, sum(triangles(node["mesh"]) for node, _ in shown))
    materials = Materials(file)

    @cache
    def pieces(mesh: int, weights: tuple[float, ...], skin: int | None) -> list[Piece]:
        joints = None if skin is None else _joint_matrices(file, skin)
        weights = weights or file.item("meshes", mesh).get("weights", ())
        return [_piece(file, materials, each, weights, joints) for each in _primitives(file, mesh)]

    return place(
        source.path,
        [
            (pieces(node["mesh"], tuple(node.get("weights", ())), node.get("skin")), pose)
            for node, pose in shown
        ],
    )


def _shown_meshes(file: Gltf) -> Iterator[tuple[Json, Array]]:
    """Each node that shows a mesh, with its (4, 4) transform to the file's frame."""

    def posed(numbers: list[int], parent: Array) -> Iterator[tuple[Json, Array]]:
        for number in numbers:
            node = file.item("nodes", number)
            if node.get("extensions", {}).get(_VISIBILITY, {}).get("visible", True):
                yield node, parent @ _local(node)
            else:
                file.source.unseen.append(str(node.get("name") or f"node {number}"))

    def children(parent: tuple[Json, Array]) -> Iterator[tuple[Json, Array]]:
        node, pose = parent
        instances = node.get("extensions", {}).get(_INSTANCING, {}).get("attributes", {})
        names = [name for name in ("TRANSLATION", "ROTATION", "SCALE") if name in instances]
        for values in zip(*(file.accessor(instances[name]) for name in names), strict=True):
            copy: Json = {key: node[key] for key in ("mesh", "weights") if key in node}
            yield copy, pose @ _local(dict(zip(map(str.lower, names), values, strict=True)))
        yield from posed(node.get("children", []), pose)

    header = file.header
    if header.get("scenes"):
        roots = posed(file.item("scenes", header.get("scene", 0)).get("nodes", []), np.eye(4))
    elif header.get("nodes"):
        roots = posed(sorted(set(range(len(header["nodes"]))) - _parents(file).keys()), np.eye(4))
    else:
        roots = (({"mesh": mesh}, np.eye(4)) for mesh in range(len(header.get("meshes", []))))
    for node, pose in descend(file.source.path, roots, children):
        if "mesh" in node and _INSTANCING not in node.get("extensions", {}):
            yield node, np.eye(4) if "skin" in node else pose  # only its joints place a skin


def _parents(file: Gltf) -> dict[int, int]:
    nodes = enumerate(file.header["nodes"])
    return {child: number for number, node in nodes for child in node.get("children", [])}


def _local(node: Json) -> Array:
    """The (4, 4) transform from a node to its parent."""
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    matrix = np.eye(4)
    if "rotation" in node:
        matrix[:3, :3] = Rotation.from_quat(np.array(node["rotation"], float)).as_matrix()
    matrix[:3, :3] *= np.array(node.get("scale", 1), float)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _joint_matrices(file: Gltf, number: int) -> Array:
    """(J, 4, 4) transforms from a skinned mesh to the file's frame."""
    skin, parents = file.item("skins", number), _parents(file)
    poses = np.tile(np.eye(4), (len(skin["joints"]), 1, 1))
    for pose, joint in zip(poses, skin["joints"], strict=True):
        upwards = descend(file.source.path, [joint], lambda n: [parents[n]] if n in parents else [])
        for node in upwards:
            pose[:] = _local(file.item("nodes", node)) @ pose
    if "inverseBindMatrices" not in skin:
        return poses
    return poses @ file.accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(poses)].mT


def _primitives(file: Gltf, mesh: int) -> list[Json]:
    return [
        primitive
        for primitive in file.item("meshes", mesh)["primitives"]
        if primitive.get("mode", _TRIANGLES) >= _TRIANGLES and "POSITION" in primitive["attributes"]
    ]


def _count(file: Gltf, primitive: Json) -> int:
    accessor = file.item("accessors", primitive.get("indices", primitive["attributes"]["POSITION"]))
    in_list = primitive.get("mode", _TRIANGLES) == _TRIANGLES
    return max(accessor["count"] // 3 if in_list else accessor["count"] - 2, 0)


def _corners(file: Gltf, primitive: Json) -> Array:
    """The vertex at each corner of each triangle, in a row."""
    positions = file.item("accessors", primitive["attributes"]["POSITION"])
    if "bufferView" not in positions and "KHR_draco_mesh_compression" in primitive.get(
        "extensions", {}
    ):
        raise file.source.refusal("Draco compression", "uncompressed")
    if "indices" in primitive:
        indices = file.accessor(primitive["indices"]).ravel().astype(np.int64)
    else:
        indices = np.arange(positions["count"])
    mode, last = primitive.get("mode", _TRIANGLES), np.arange(2, len(indices))
    if mode == _STRIP:
        return indices[strip_triangles(np.ones(len(indices), bool))].ravel()
    if mode == _FAN:
        return indices[np.column_stack([0 * last, last - 1, last])].ravel()
    if mode != _TRIANGLES or len(indices) % 3:
        raise ValueError(f"a primitive of mode {mode} and {len(indices)} corners is no triangles")
    return indices


def _piece(
    file: Gltf,
    materials: Materials,
    primitive: Json,
    weights: tuple[float, ...],
    joints: Array | None,
) -> Piece:
    corners = _corners(file, primitive)
    attribute = partial(_attribute, file, primitive, corners, weights)
    points = np.asarray(attribute("POSITION"))
    sets = list(takewhile(lambda n: f"JOINTS_{n}" in primitive["attributes"], count()))
    if joints is not None and sets:
        bound, shares = (
            np.hstack([np.asarray(attribute(f"{name}_{n}")) for n in sets])
            for name in ("JOINTS", "WEIGHTS")
        )
        points = _skin(points, joints, bound.astype(int), shares)
    piece = Piece(points, np.arange(len(corners)).reshape(-1, 3))
    return materials.paint(piece, primitive, attribute)


def _skin(points: Array, joints: Array, bound: Array, shares: Array) -> Array:
    """Move each point with the joints that it is bound to, by their shares."""
    moved = np.zeros_like(points)
    for joint, share in zip(np.where(shares, bound, 0).T, shares.T, strict=True):
        pose = take(joints[:, :3], joint, "joint")
        moved += share[:, None] * (np.einsum("nij,nj->ni", pose[..., :3], points) + pose[..., 3])
    return moved / shares.sum(axis=1, keepdims=True)


def _attribute(
    file: Gltf, primitive: Json, corners: Array, weights: tuple[float, ...], name: str
) -> Array | None:
    """An attribute at each corner, with its weighted morph targets."""
    if name not in primitive["attributes"]:
        return None
    values = take(file.accessor(primitive["attributes"][name]), corners).astype(np.float64)
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and name in target:
            change = take(file.accessor(target[name]), corners).astype(np.float64)
            values[:, : change.shape[1]] += weight * change
    return values
