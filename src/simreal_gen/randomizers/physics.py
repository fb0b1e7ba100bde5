"""The `physics` factor: friction and mass, and the rule for when a pile is at rest."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from simreal_gen.assets.bins import Bin
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Distribution, Uniform
from simreal_gen.core.draw import Draw
from simreal_gen.core.errors import SceneError
from simreal_gen.core.section import Factor, ranged
from simreal_gen.randomizers.simulation import Body, Simulation

REST_S = 0.5
_LOOKS_PER_REST = 16
# In fall times: when a pile is taken to tremble rather than to settle, and when to give it up.
_PATIENCE, _MOST_TIME = 14, 60
_MOST_STEPS = 20_000
_MOST_STIFFENINGS = 3
# As shares of the tolerance. Started again from rest, a pile moves a little differently.
_MOVED_SHARE, _SUNK_SHARE = 0.7, 0.9


class Physics(Factor):
    """Friction, mass and collision shapes of the parts as they settle."""

    friction: Distribution = ranged(
        Uniform(0.35, 0.65), "Each part's coefficient of static friction.", low=0.05, high=2
    )
    mass_scale: Distribution = ranged(
        Uniform(0.8, 1.2), "Scales each part's mass.", low=0.2, high=5
    )
    concave: bool = Field(
        True, description="Split concave parts with CoACD. If false, they collide as their hulls."
    )


def draw_body(physics: Physics, body: Body, draw: Draw) -> Body:
    """The body with a friction and a mass of its own."""
    item = draw.item("bodies")
    return replace(
        body, friction=item.value(physics, "friction"), mass_scale=item.value(physics, "mass_scale")
    )


def settle(
    bodies: Sequence[Body], container: Bin | None, draw: Draw, fixed: Sequence[Array] = ()
) -> dict[int, Body]:
    """The bodies at rest in a bin or on the ground, by index. Those that left the bin are absent.

    `fixed` holds the (N, 3) corners of more convex obstacles. Raises SceneError if they do not
    come to rest.
    """
    remaining, simulated_s = dict(enumerate(bodies)), 0.0
    floor_z_m, walls = (container.floor_z_m, container.walls) if container else (0.0, ())
    opening = container.opening_lines() if container else np.empty((0, 3))
    while remaining:
        simulation = Simulation(list(remaining.values()), floor_z_m, (*walls, *fixed))
        if len(remaining) == len(bodies):
            simulation.tumble()
        state, escaped = _run(simulation, opening)
        simulated_s += simulation.elapsed_s
        draw.note("step_s", simulation.step_s)
        moved = zip(remaining, simulation.bodies_at(state), escaped, strict=True)
        remaining = {index: body for index, body, gone in moved if not gone}
        if not escaped.any():
            break  # Otherwise the rest go on without them, since they may have leant on one.
    draw.note("escaped", len(bodies) - len(remaining))
    draw.note("simulated_s", round(simulated_s, 3))
    return remaining


def _run(simulation: Simulation, opening: Array) -> tuple[Array, Array]:
    """A state that stayed still for REST_S, or one in which some bodies have escaped, and which."""
    states: deque[Array] = deque(maxlen=_LOOKS_PER_REST + 1)
    steps_left, stiffenings = _MOST_STEPS, 0
    tolerances_m = simulation.tolerances_m
    while steps_left > 0 and _waited(simulation) < _MOST_TIME:
        if not stiffenings and _waited(simulation) > _PATIENCE:
            simulation.stiffen()
            stiffenings += 1
            states.clear()
        steps = math.ceil(REST_S / _LOOKS_PER_REST / simulation.step_s)
        window = math.ceil(REST_S / (steps * simulation.step_s))
        simulation.advance(steps)
        steps_left -= steps
        states.append(simulation.state())
        escaped = (states[-1][:, :2] @ opening[:, :2].T + opening[:, 2] > 0).any(axis=1)
        if escaped.any():
            return states[-1], escaped
        if len(states) <= window:
            continue
        recent = np.array(states)[-window - 1 :]
        if (simulation.moved_m(recent[0], recent[1:]) > _MOVED_SHARE * tolerances_m).any():
            continue
        if (simulation.sunk_m(recent[0]) <= _SUNK_SHARE * tolerances_m).all():
            return recent[0], escaped
        if stiffenings == _MOST_STIFFENINGS:
            raise SceneError("parts are wedged into each other or into the bin")
        simulation.stiffen()
        stiffenings += 1
        states.clear()
    raise SceneError(f"the parts were still moving after {simulation.elapsed_s:.1f} s")


def _waited(simulation: Simulation) -> float:
    """Fall times so far, without those that the check for rest takes."""
    return (simulation.elapsed_s - REST_S) / simulation.fall_time_s
