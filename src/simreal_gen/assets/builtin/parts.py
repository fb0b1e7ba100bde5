"""Industrial parts at their true sizes, in millimetres. Their order gives their class ids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from manifold3d import CrossSection, Manifold
from scipy.spatial.transform import Rotation

from simreal_gen.assets.builtin.solids import (
    ball,
    block,
    bore,
    disc,
    hexagon,
    lathe,
    outline,
    rectangle,
    ring_of,
    rod,
    rounded,
    slab,
    thread,
    tube,
    union,
)


def hex_bolt() -> Manifold:
    """Model an M16 x 55 bolt."""
    return union([hexagon(24, 23, 33), rod(8, 2, 24, 0.8), thread(15.8, 2, -32, 4, 18)])


def socket_screw() -> Manifold:
    """Model an M14 x 45 screw."""
    socket = slab(disc(6.93, segments=6), 22, 31) + bore(5.8, 22.5, 29.5, 1.2).trim_by_plane(
        (0, 0, 1), 25
    )
    head = rod(10.5, 15.5, 29.5, 1.0) - socket
    return union([head, rod(7, 2, 16, 0.7), thread(13.8, 2, -29.5, 4, 18)])


def hex_nut() -> Manifold:
    """Model an M20 nut."""
    return hexagon(30, -9, 9) - thread(20, 2.5, -13, 13) - bore(8.2, -9, 9, 2.2)


def washer() -> Manifold:
    """Model a washer for M20."""
    return rod(18.5, -1.5, 1.5, 0.4, 64) - bore(10.5, -1.5, 1.5, 0.3, 48)


def spur_gear() -> Manifold:
    """Model a gear of module 2.5, with 20 involute teeth, a hub and a keyway."""
    teeth, pitch_radius, pressure = 20, 25.0, np.radians(20)
    radii = np.array([21.9, 23.5, 24.5, 26.0, 27.5])
    roll = np.arccos(np.minimum(pitch_radius * np.cos(pressure) / radii, 1))
    half = np.pi / (2 * teeth) + (np.tan(pressure) - pressure) - (np.tan(roll) - roll)
    angle = (np.arange(teeth)[:, None] * 2 * np.pi / teeth + np.r_[-half, half[::-1]]).ravel()
    radius = np.tile(np.r_[radii, radii[::-1]], teeth)
    wheel = slab(outline(np.column_stack([np.cos(angle), np.sin(angle)]) * radius[:, None]), -11, 1)
    recess = lathe([(14, 2), (14, -2), (17.5, -2), (19.5, 2)])
    keyway = block((6, 4, 30)).translate((6, 0, 0))
    return wheel - recess + rod(13, -5, 11, 1) - bore(7, -11, 11, 0.6) - keyway


def angle_bracket() -> Manifold:
    """Model a bracket bent from 4 mm sheet, with two holes and a slot."""
    outer, inner = rectangle(200, 200, 8), rectangle(192, 192, 4)
    bent = slab((outer - inner).translate((100, 100)), -20, 20)
    blank = rectangle(100, 36, 6)
    body = bent ^ slab(blank, -1, 60).rotate((-90, 0, 0))
    body ^= slab(rectangle(36, 80, 6), -1, 60).rotate((0, 90, 0))
    holes = union(bore(3.3, 0, 4, 0.4).rotate((0, 90, 0)).translate((0, 27, z)) for z in (-9, 9))
    slot = (disc(4.5, 22) + disc(4.5, 38)).hull()
    return (body - holes - slab(slot, -1, 5).rotate((-90, 0, 0))).translate((-25, -20, 0))


def _fitting_end(reach: float) -> tuple[Manifold, Manifold]:
    """Return the collar and the bore of a half-inch pipe socket that opens along +z."""
    mouth = [
        (0, reach - 12),
        (9.5, reach - 12),
        (9.5, reach - 1.5),
        (12, reach + 1),
        (0, reach + 1),
    ]
    return rod(15.5, reach - 8, reach, 1.2), lathe(mouth, 36)


def pipe_elbow() -> Manifold:
    def bend(radius: float) -> Manifold:
        return disc(radius, 22).revolve(48, 90).translate((-22, -22, 0))

    collar, mouth = _fitting_end(7.5)
    turns = [((90, 0, 0), (0, -22, 0)), ((0, -90, 0), (-22, 0, 0))]
    body = union([bend(13), *(collar.rotate(turn).translate(at) for turn, at in turns)])
    hollow = union([bend(8), *(mouth.rotate(turn).translate(at) for turn, at in turns)])
    return (body - hollow).translate((7, 7, 0))


def pipe_tee() -> Manifold:
    collar, mouth = _fitting_end(30)
    turns = [(0, 90, 0), (0, -90, 0), (0, 0, 0)]
    body = union((collar + rod(13, -0.1, 25)).rotate(turn) for turn in turns)
    hollow = union((mouth + rod(8, -0.1, 25)).rotate(turn) for turn in turns)
    return (body - hollow).translate((0, 0, -7))


def flange() -> Manifold:
    neck = lathe([(0, -3), (19, -3), (15, 3), (15, 10), (14, 11), (0, 11)])
    body = union([rod(35, -9, -1, 0.8, 72), neck, rod(19, -11, -8, 0.5, 48)])
    return body - bore(11, -11, 11, 0.7, 48) - ring_of(bore(3.5, -9, -1, 0.5), 6, 27)


def pulley() -> Manifold:
    """Model a pulley for one V-belt."""
    half = [(6, 10.3), (6.7, 11), (11.3, 11), (12, 10.3), (12, 4), (13.5, 2.5), (18, 2.5)]
    half += [(21, 8), (29.4, 8), (30, 7.4), (30, 5.5), (21.5, 2.3)]
    return lathe([*half, *((r, -z) for r, z in reversed(half))], 64)


def ball_bearing() -> Manifold:
    """Model an open bearing of size 6204."""
    outer = rod(23.5, -7, 7, 0.8, 64) - bore(19.6, -7, 7, 0.5, 64)
    inner = rod(13.9, -7, 7, 0.4, 48) - bore(10, -7, 7, 0.8, 48)
    cage = slab(disc(18, segments=48) - disc(15.5, segments=48), -1, 1)
    return union([outer, inner, cage, ring_of(ball(4, steps=16), 8, 16.75)])


def flanged_bushing() -> Manifold:
    return rod(12, -14, 15, 0.8, 48) + rod(17, -15, -11, 0.5, 48) - bore(9, -15, 15, 0.8, 48)


def stepped_shaft() -> Manifold:
    steps = [rod(6, -45, 0, 1), rod(8, -22, 32, 0.6), rod(11, -6, 14, 0.8), rod(6, 0, 45, 1)]
    groove = slab(disc(9) - disc(7), 26, 27.5)
    keyway = slab((disc(2, 28) + disc(2, 40)).hull(), 3.5, 7).rotate((0, 90, 0))
    return union(steps) - groove - keyway


def spanner() -> Manifold:
    """Model a short 13 mm combination spanner."""
    gap = (disc(6.5, 1) + rectangle(2, 13).translate((18, 0))).hull()
    jaw = rounded(disc(14, segments=48) - gap, 0.8).rotate(15).translate((41, 0))
    handle = block((80, 11, 4), 1.6).translate((-3.5, 0, 0)) - slab(disc(8, 42), -5, 5)
    points: CrossSection = disc(7.6, segments=6) + disc(7.6, segments=6).rotate(30)
    eye = rod(10, -4, 4, 0.8).translate((-44, 0, 0))
    return union([slab(jaw, -2.8, 2.8), handle, eye]) - slab(points.translate((-44, 0)), -5, 5)


def pillow_block() -> Manifold:
    housing = (disc(17, 0, 2, 48) + rectangle(38, 2).translate((0, -15))).hull()
    body = slab(housing, -8, 8) + rod(12.5, -10.5, 10.5, 0.8).translate((0, 2, 0))
    foot = rectangle(76, 20, 5) - _slot_pair(28, 31, 3.5)
    body += slab(foot, 12, 19).rotate((90, 0, 0))
    return body - bore(7.5, -10.5, 10.5, 0.7, 36).translate((0, 2, 0))


def _slot_pair(near: float, far: float, radius: float) -> CrossSection:
    slot = (disc(radius, near, segments=24) + disc(radius, far, segments=24)).hull()
    return slot + slot.rotate(180)


def connecting_rod() -> Manifold:
    shank = outline([(-24, -9), (30, -5), (30, 5), (-24, 9)])
    pocket = rounded(outline([(-8, -5), (22, -2.8), (22, 2.8), (-8, 5)]), 2)
    body = slab(shank, -4, 4) - slab(pocket, 1.5, 5) - slab(pocket, -5, -1.5)
    ends = [(-27, 16, 11, 7), (34, 9, 5, 6)]
    body += union(rod(r, -h, h, 0.8).translate((x, 0, 0)) for x, r, _, h in ends)
    return body - union(bore(r, -h, h, 0.6, 36).translate((x, 0, 0)) for x, _, r, h in ends)


def u_bolt() -> Manifold:
    angle = np.linspace(0, np.pi, 19)
    arc = np.column_stack([18 * np.cos(angle), np.zeros(19), 6 + 18 * np.sin(angle)])
    path = np.concatenate([[[18, 0, -12], [18, 0, 4]], arc, [[-18, 0, 4], [-18, 0, -12]]])
    leg = thread(7.9, 1.25, -28, -11, 14)
    return tube(path, 4, 20) + ring_of(leg, 2, 18)


def _turns(axis: tuple[float, float, float], count: int) -> list[Rotation]:
    unit = np.divide(axis, np.linalg.norm(axis))
    return [Rotation.from_rotvec(unit * 2 * np.pi * step / count) for step in range(1, count)]


@dataclass(frozen=True)
class Design:
    """A part and its symmetries about the origin. As in BOP, they ignore the lead of a thread."""

    build: Callable[[], Manifold]
    order: int = 1  # how many turns about z look alike; 0 for any turn
    flip: tuple[float, float, float] | None = None  # the axis of a further half turn

    def symmetries(self) -> dict[str, Any]:
        turns = _turns((0, 0, 1), self.order)
        if self.flip:
            (flip,) = _turns(self.flip, 2)
            turns += [flip, *(turn * flip for turn in turns)]
        matrices = np.tile(np.eye(4), (len(turns), 1, 1))
        for matrix, turn in zip(matrices, turns, strict=True):
            matrix[:3, :3] = turn.as_matrix().round(12) + 0.0  # no negative zeros
        found: dict[str, Any] = {}
        if turns:
            found["symmetries_discrete"] = matrices.reshape(-1, 16).tolist()
        if self.order == 0:
            found["symmetries_continuous"] = [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]
        return found


_X = (1, 0, 0)
DESIGNS = (
    Design(hex_bolt, 6),
    Design(socket_screw, 6),
    Design(hex_nut, 6, _X),
    Design(washer, 0, _X),
    Design(spur_gear),
    Design(angle_bracket),
    Design(pipe_elbow, flip=(1, 1, 0)),
    Design(pipe_tee, 2),
    Design(flange, 6),
    Design(pulley, 0, _X),
    Design(ball_bearing, 8, _X),
    Design(flanged_bushing, 0),
    Design(stepped_shaft),
    Design(spanner),
    Design(pillow_block, flip=(0, 1, 0)),
    Design(connecting_rod, flip=_X),
    Design(u_bolt, 2),
)
