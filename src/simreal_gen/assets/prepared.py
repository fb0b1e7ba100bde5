"""A mesh as the cache holds it: plain arrays in its source's own unit."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree, QhullError
from scipy.spatial.distance import cdist

from simreal_gen.assets.normals import shade
from simreal_gen.assets.store import Arrays, content_key
from simreal_gen.core.arrays import Array
from simreal_gen.scene.mesh import Mesh, Texture


def prepare(
    vertices: Array,
    faces: Array,
    colors: Array | None = None,
    uv: Array | None = None,
    crease_deg: float | None = None,
) -> Arrays:
    """`vertices`, `faces`, `normals`, `diameter` and, where given, `colors` and `uv`."""
    shaded = shade(vertices, faces, crease_deg)
    used = np.asarray(vertices, np.float64)[shaded.source]
    arrays = {"vertices": used, "faces": shaded.faces, "normals": shaded.normals}
    arrays["diameter"] = np.array(diameter(used))
    for name, values in (("colors", colors), ("uv", uv)):
        if values is not None:
            arrays[name] = values[shaded.source].astype(np.float32)
    return arrays


def to_mesh(arrays: Arrays, source_key: str, metres_per_unit: float) -> Mesh:
    """Scale prepared arrays to metres. `source_key` stands for their content."""
    pixels = arrays.get("texture")
    return Mesh(
        key=content_key(source_key, metres_per_unit)[:32],
        # Whole micrometres, so that the file's unit leaves no trace in the last bits.
        vertices=np.round(arrays["vertices"] * metres_per_unit, 6).astype(np.float32),
        faces=arrays["faces"],
        normals=arrays["normals"],
        colors=arrays.get("colors"),
        uv=arrays.get("uv"),
        texture=None if pixels is None else Texture(content_key(source_key, "map")[:32], pixels),
    )


def diameter(vertices: Array) -> float:
    """The largest distance between two vertices."""
    if len(vertices) < 2:
        return 0.0
    points = np.asarray(vertices, np.float64)
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    # An end of the longest chord is at least this far out, which rules out most vertices.
    reach = np.linalg.norm(points, axis=1)
    known = np.linalg.norm(points - points[reach.argmax()], axis=1).max()
    points = np.unique(points[reach >= (known - reach.max()) * (1 - 1e-9)], axis=0)
    if len(points) > 20_000:
        return _longest_chord(points, known)
    if len(points) > 2000:
        try:
            points = points[ConvexHull(points).vertices]
        except QhullError:  # a flat sheet, which has a hull once its points are joggled
            points = points[ConvexHull(points, qhull_options="QJ").vertices]
    blocks = range(0, len(points), 128)
    return float(max(cdist(points[at : at + 128], points[at:]).max() for at in blocks))


def _longest_chord(points: Array, known: float) -> float:
    """Without trying all pairs, which a round scan would need. `known` is some chord's length."""
    squares = np.einsum("ij,ij->i", points, points)
    # With this fourth coordinate, the nearest point to (-p, 0) is the furthest from p.
    tree = KDTree(np.column_stack([points, np.sqrt(2 * (squares.max() - squares))]))
    for block in np.array_split(np.argsort(-squares), 64):
        # The lifted distance squared is 2 |p|^2 + 2 max |q|^2 less the chord squared.
        reach = np.sqrt(max(2 * squares[block[0]] + 2 * squares.max() - known**2, 0))
        opposite = np.column_stack([-points[block], np.zeros(len(block))])
        gaps, ends = tree.query(opposite, distance_upper_bound=reach)
        chords = points[block[np.isfinite(gaps)]] - points[ends[np.isfinite(gaps)]]
        known = np.linalg.norm(chords, axis=1).max(initial=known)
    return float(known)
