"""The physics factor: drops rigid bodies in MuJoCo until they are at rest."""

import math
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from pydantic import Field

from simreal_gen.assets.collision.bins import Bin
from simreal_gen.assets.collision.solids import Solid, contact_tolerance_m
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Distribution, Uniform
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Factor, ranged
from simreal_gen.core.errors import SceneError

GRAVITY_M_S2 = 9.81
DENSITY_KG_M3 = 2700  # of a body whose mass is not stated: aluminium's, between plastic and steel
# These are in the simulation's own units. Longer steps make piles tremble and never rest.
_TIMESTEP = 0.08
_TOLERANCE_OF_TIMESTEP = 0.0125  # contacts give by the square of the step
_TUMBLE_TIME = 3.0
_SLEEP_SPEED = 5e-4
_LINEAR_DAMPING, _ANGULAR_DAMPING = 0.3, 0.5
_ROLLING_RESISTANCE = 0.04  # the torque that turns a body, over its weight times its radius
_SLIDING_FRICTION = 0.6  # as a share of static friction

REST_S = 0.5  # how long a pile must stay still
_CHECKS_PER_REST = 16
# In fall times: when a pile is taken to tremble rather than to settle, and when to give up.
_STIFFEN_AFTER, _GIVE_UP_AFTER = 14, 60
_MAX_STEPS = 20_000
_MAX_STIFFENINGS = 3
# As shares of the tolerance. Started again from rest, a pile moves a little differently.
_MOVED_SHARE, _SUNK_SHARE = 0.7, 0.9


@dataclass(frozen=True, eq=False)
class Body:
    """A rigid body: a solid with its pose, friction and mass."""

    solid: Solid
    rotation: Array  # (3, 3)
    position_m: Array  # (3,), of its centre of mass
    friction: float = 0.5
    mass_scale: float = 1.0
    mass_kg: float | None = None  # where the user has stated it

    @property
    def world_from_model(self) -> Array:
        return self.solid.world_from_model(self.rotation, self.position_m)

    def corners(self) -> Array:
        """Return the (N, 3) vertices of its convex hull in the world frame."""
        return self.solid.hull @ self.rotation.T + self.position_m


@cache
def _mujoco() -> Any:
    """Import MuJoCo without OpenGL, and keep its warnings out of the terminal and log files."""
    users_choice = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = "disable"
    try:
        import mujoco
    finally:
        if users_choice is None:
            del os.environ["MUJOCO_GL"]
        else:
            os.environ["MUJOCO_GL"] = users_choice
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda message: None)  # `advance` reads their counters
    return mujoco


class Simulation:
    """A MuJoCo simulation of bodies on a floor and between walls, in metres and seconds.

    Inside, the typical part is 1 long, weighs 1 and falls under a gravity of 1, so the same
    settings serve a nut and an engine block.
    """

    def __init__(self, bodies: Sequence[Body], floor_z_m: float, walls: Sequence[Array]) -> None:
        self._bodies = bodies
        diameters_m = np.array([body.solid.diameter_m for body in bodies])
        self._length_m = float(np.median(diameters_m))
        # About how long the typical part takes to fall by its own size.
        self.fall_time_s = math.sqrt(self._length_m / GRAVITY_M_S2)
        self.tolerances_m = np.array([contact_tolerance_m(d) for d in diameters_m])
        self._reach_m = np.array([np.linalg.norm(b.solid.hull, axis=1).max() for b in bodies])
        self._mujoco = _mujoco()
        spec = self._mujoco.MjSpec()
        spec.compiler.usethread = False
        spec.memory = (4 + len(bodies)) << 20
        self._add_fixed(spec, floor_z_m, walls)
        self._add_bodies(spec)
        try:
            self._model = spec.compile()
        except ValueError as error:
            raise SceneError(f"MuJoCo cannot build this scene: {error}") from None
        self._set_options()
        self._set_damping()
        self._data = self._mujoco.MjData(self._model)

    @property
    def step_s(self) -> float:
        return float(self._model.opt.timestep) * self.fall_time_s

    @property
    def elapsed_s(self) -> float:
        return float(self._data.time) * self.fall_time_s

    def advance(self, steps: int) -> None:
        self._mujoco.mj_step(self._model, self._data, steps)
        if self._data.warning.number.any():
            raise SceneError("the simulation became unstable or ran out of room for contacts")

    def tumble(self) -> None:
        """Simulate the first fall with sliding friction, then restore static friction."""
        static = self._model.geom_friction[:, 0].copy()
        self._model.geom_friction[:, 0] = _SLIDING_FRICTION * static
        self.advance(math.ceil(_TUMBLE_TIME / self._model.opt.timestep))
        self._model.geom_friction[:, 0] = static

    def stiffen(self) -> None:
        """Halve the time step, which quarters how far contacts give."""
        self._set_timestep(self._model.opt.timestep / 2)
        self._data.qvel[self._data.qvel == 0] = -0.0  # MuJoCo's signal to wake a body

    def state(self) -> Array:
        """Return the (N, 7) poses: each centre in metres, and a quaternion with w first."""
        return self._data.qpos.reshape(-1, 7) * ((self._length_m,) * 3 + (1,) * 4)

    def bodies_at(self, state: Array) -> list[Body]:
        rotations = np.empty((len(state), 9))
        for rotation, row in zip(rotations, state, strict=True):
            self._mujoco.mju_quat2Mat(rotation, row[3:] / np.linalg.norm(row[3:]))
        return [
            replace(body, rotation=rotation.reshape(3, 3), position_m=row[:3])
            for body, rotation, row in zip(self._bodies, rotations, state, strict=True)
        ]

    def moved_m(self, before: Array, after: Array) -> Array:
        """Return (..., N) upper bounds on how far any point of each body moved between states."""
        cosine = np.minimum(np.abs((before[..., 3:] * after[..., 3:]).sum(axis=-1)), 1)
        shift_m = np.linalg.norm(before[..., :3] - after[..., :3], axis=-1)
        return shift_m + 2 * self._reach_m * np.sqrt(1 - cosine**2)

    def sunk_m(self, state: Array) -> Array:
        """Return each body's deepest penetration into anything in a state, (N,)."""
        probe = self._mujoco.MjData(self._model)
        probe.qpos = (state / ((self._length_m,) * 3 + (1,) * 4)).ravel()
        self._mujoco.mj_kinematics(self._model, probe)
        self._mujoco.mj_collision(self._model, probe)
        depths = np.zeros(len(state) + 1)  # the world comes first
        touching = self._model.geom_bodyid[probe.contact.geom]
        np.maximum.at(depths, touching, -probe.contact.dist[:, None])
        return depths[1:] * self._length_m

    def _add_fixed(self, spec: Any, floor_z_m: float, walls: Sequence[Array]) -> None:
        # A contact takes the higher friction of its two sides, so these leave it to the part.
        floor = spec.worldbody.add_geom(
            type=self._mujoco.mjtGeom.mjGEOM_PLANE,
            size=(0, 0, 1),
            pos=(0, 0, floor_z_m / self._length_m),
        )
        floor.friction[0] = 0.01
        for index, corners in enumerate(walls):
            self._add_mesh(spec, f"wall{index}", corners)
            self._add_geom(spec.worldbody, f"wall{index}", 0.01)

    def _add_bodies(self, spec: Any) -> None:
        volumes = np.array(
            [b.mass_kg / DENSITY_KG_M3 if b.mass_kg else b.solid.volume_m3 for b in self._bodies]
        )
        # Soft contacts let a heavy body crush a light one, so unlike masses are drawn together.
        masses = (volumes / np.median(volumes)) ** 0.5
        meshes: dict[Solid, list[str]] = {}
        for body, mass in zip(self._bodies, masses.clip(0.2, 5), strict=True):
            if body.solid not in meshes:
                pieces = body.solid.pieces
                meshes[body.solid] = [f"{len(meshes)}/{index}" for index in range(len(pieces))]
                for name, corners in zip(meshes[body.solid], pieces, strict=True):
                    self._add_mesh(spec, name, corners)
            added = self._add_body(spec, body, mass * body.mass_scale)
            for name in meshes[body.solid]:
                self._add_geom(added, name, body.friction)

    def _add_body(self, spec: Any, body: Body, mass: float) -> Any:
        quaternion = np.empty(4)
        self._mujoco.mju_mat2Quat(quaternion, body.rotation.ravel())
        added = spec.worldbody.add_body(pos=body.position_m / self._length_m, quat=quaternion)
        added.add_freejoint()
        added.explicitinertial, added.mass, added.ipos = True, mass, (0, 0, 0)
        # An even inertia changes how a body tumbles, not where it can rest. It keeps thin and
        # long ones stable at a large time step, and the mass matrix diagonal.
        added.inertia = (mass * np.trace(body.solid.inertia_m2) / 3 / self._length_m**2,) * 3
        return added

    def _add_mesh(self, spec: Any, name: str, corners_m: Array) -> None:
        spec.add_mesh(name=name, uservert=(corners_m / self._length_m).ravel().tolist())

    def _add_geom(self, body: Any, mesh: str, friction: float) -> None:
        geom = body.add_geom(type=self._mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh)
        geom.friction[0] = friction

    def _set_options(self) -> None:
        mujoco, options = self._mujoco, self._model.opt
        options.gravity = (0, 0, -1)
        # Of MuJoCo's integrators only this one solves damping and contacts together, and with
        # the others piles keep trembling at so long a step.
        options.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE
        # Soft contacts creep. Elliptic cones with stiff friction keep that within tolerance.
        options.cone, options.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
        options.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        options.iterations, options.ls_iterations, options.tolerance = 50, 30, 1e-6
        self._model.geom_solimp[:, :3] = 0.9, 0.99, 0.005
        tolerance = min(self.tolerances_m.min() / self._length_m / _TOLERANCE_OF_TIMESTEP, 1)
        self._set_timestep(_TIMESTEP * math.sqrt(tolerance))
        options.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
        options.sleep_tolerance = _SLEEP_SPEED * tolerance

    def _set_damping(self) -> None:
        """Add damping and rolling resistance, or round parts would roll for many seconds."""
        model = self._model
        masses, radii = model.body_mass[1:, None], self._reach_m[:, None] / self._length_m
        model.dof_damping.reshape(-1, 6)[:, :3] = _LINEAR_DAMPING * masses
        model.dof_damping.reshape(-1, 6)[:, 3:] = _ANGULAR_DAMPING * model.body_inertia[1:]
        model.dof_frictionloss.reshape(-1, 6)[:, 3:] = _ROLLING_RESISTANCE * masses * radii
        model.dof_solimp[:, :2] = 0.99

    def _set_timestep(self, timestep: float) -> None:
        self._model.opt.timestep = timestep
        self._model.geom_solref[:, 0] = self._model.dof_solref[:, 0] = 2 * timestep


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
    """Return the body with a randomly drawn friction and mass."""
    item = draw.item("bodies")
    return replace(
        body, friction=item.value(physics, "friction"), mass_scale=item.value(physics, "mass_scale")
    )


def settle(
    bodies: Sequence[Body], container: Bin | None, draw: Draw, fixed: Sequence[Array] = ()
) -> dict[int, Body]:
    """Simulate bodies to rest, and return them by index, without those that left the bin.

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
        state, escaped = _run_until_rest(simulation, opening)
        simulated_s += simulation.elapsed_s
        draw.note("step_s", simulation.step_s)
        moved = zip(remaining, simulation.bodies_at(state), escaped, strict=True)
        remaining = {index: body for index, body, gone in moved if not gone}
        if not escaped.any():
            break  # Otherwise simulate the rest again, as they may have leant on one that left.
    draw.note("escaped", len(bodies) - len(remaining))
    draw.note("simulated_s", round(simulated_s, 3))
    return remaining


def _run_until_rest(simulation: Simulation, opening: Array) -> tuple[Array, Array]:
    """Simulate until all bodies are still for REST_S, or one leaves the bin.

    Return the state, and a mask of the bodies that have left.
    """
    states: deque[Array] = deque(maxlen=_CHECKS_PER_REST + 1)
    steps_left, stiffenings = _MAX_STEPS, 0
    tolerances_m = simulation.tolerances_m
    while steps_left > 0 and _fall_times(simulation) < _GIVE_UP_AFTER:
        if not stiffenings and _fall_times(simulation) > _STIFFEN_AFTER:
            simulation.stiffen()
            stiffenings += 1
            states.clear()
        steps = math.ceil(REST_S / _CHECKS_PER_REST / simulation.step_s)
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
        if stiffenings == _MAX_STIFFENINGS:
            raise SceneError("parts are wedged into each other or into the bin")
        simulation.stiffen()
        stiffenings += 1
        states.clear()
    raise SceneError(f"the parts were still moving after {simulation.elapsed_s:.1f} s")


def _fall_times(simulation: Simulation) -> float:
    """Return the time taken to settle, in units of a typical part's fall by its own size."""
    return (simulation.elapsed_s - REST_S) / simulation.fall_time_s
