"""Read a mesh file of any format as one piece. A damaged file raises ValueError."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from simreal_gen.assets.formats import collada, gltf, obj, ply, step, stl, threemf
from simreal_gen.assets.formats.holes import cut_holes
from simreal_gen.assets.formats.limits import check_triangles
from simreal_gen.assets.formats.pieces import Piece, join
from simreal_gen.assets.formats.source import Source
from simreal_gen.assets.formats.wrapping import make_repeating
from simreal_gen.assets.units import to_z_up
from simreal_gen.core.phrases import listing

_READERS: dict[str, Callable[[Source], Iterable[Piece]]] = {
    ".stl": stl.read_stl,
    ".ply": ply.read_ply,
    ".obj": obj.read_obj,
    ".glb": gltf.read_gltf,
    ".gltf": gltf.read_gltf,
    ".3mf": threemf.read_3mf,
    ".dae": collada.read_collada,
    **dict.fromkeys(
        step.STEP_SUFFIXES, lambda s: step.read_step(s.path, s.data, s.warnings.append)
    ),
}


def read_mesh(source: Source) -> Piece | None:
    """Read all that can be seen of a file, Z up. None if it has no triangles."""
    with np.errstate(all="ignore"):
        read = [piece for piece in _READERS[source.path.suffix.lower()](source) if len(piece.faces)]
        check_triangles(source.path, sum(len(piece.faces) for piece in read))
        if not all((np.abs(piece.vertices[piece.faces]) < 1e30).all() for piece in read):
            raise ValueError("some vertices are NaN or infinite")
        pieces = [piece for piece in cut_holes(make_repeating(read)) if len(piece.faces)]
    unseen = listing(dict.fromkeys(source.unseen), 3) if source.unseen else "by its texture"
    if not pieces and (read or source.unseen):
        raise ValueError(f"all of it is hidden or transparent ({unseen})")
    if not pieces:
        return None
    if source.unseen:
        source.warnings.append(f"left out {unseen}, which the file marks as unseen or as an aid")
    whole = join(pieces)
    return replace(whole, vertices=to_z_up(whole.vertices, source.up_axis))
