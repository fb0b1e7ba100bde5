"""Rigid bodies on a floor and between walls, in MuJoCo."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from simreal_gen.assets.collision import Solid, contact_tolerance_m
from simreal_gen.core.arrays import Array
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


@dataclass(frozen=True, eq=False)
class Body:
    """A solid somewhere in the world."""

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
        """(N, 3): its hull in the world."""
        return self.solid.hull @ self.rotation.T + self.position_m


@cache
def _mujoco() -> Any:
    """MuJoCo without OpenGL, and with its warnings kept from the terminal and from a log file."""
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
    """Takes and gives metres and seconds.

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
        self._set_losses()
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
        """The first fall, under sliding friction. What it stops, static friction then holds."""
        static = self._model.geom_friction[:, 0].copy()
        self._model.geom_friction[:, 0] = _SLIDING_FRICTION * static
        self.advance(math.ceil(_TUMBLE_TIME / self._model.opt.timestep))
        self._model.geom_friction[:, 0] = static

    def stiffen(self) -> None:
        """Halve the time step, which quarters how far contacts give."""
        self._set_timestep(self._model.opt.timestep / 2)
        self._data.qvel[self._data.qvel == 0] = -0.0  # MuJoCo's signal to wake a body

    def state(self) -> Array:
        """(N, 7): each centre in metres, and a quaternion with w first."""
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
        """(..., N): a bound on how far any point of each body lies apart in two states."""
        cosine = np.minimum(np.abs((before[..., 3:] * after[..., 3:]).sum(axis=-1)), 1)
        shift_m = np.linalg.norm(before[..., :3] - after[..., :3], axis=-1)
        return shift_m + 2 * self._reach_m * np.sqrt(1 - cosine**2)

    def sunk_m(self, state: Array) -> Array:
        """(N,): each body's deepest overlap with anything, in a state."""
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

    def _set_losses(self) -> None:
        """Without these, round parts would roll and rock for many seconds."""
        model = self._model
        masses, radii = model.body_mass[1:, None], self._reach_m[:, None] / self._length_m
        model.dof_damping.reshape(-1, 6)[:, :3] = _LINEAR_DAMPING * masses
        model.dof_damping.reshape(-1, 6)[:, 3:] = _ANGULAR_DAMPING * model.body_inertia[1:]
        model.dof_frictionloss.reshape(-1, 6)[:, 3:] = _ROLLING_RESISTANCE * masses * radii
        model.dof_solimp[:, :2] = 0.99

    def _set_timestep(self, timestep: float) -> None:
        self._model.opt.timestep = timestep
        self._model.geom_solref[:, 0] = self._model.dof_solref[:, 0] = 2 * timestep
