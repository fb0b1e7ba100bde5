"""Checks of light's units and directions against closed forms. Each returns its error."""

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.generators.conformance import props
from simreal_gen.generators.conformance.props import DARK, ORIGIN, Render, camera_at, matte
from simreal_gen.scene.light import Environment, Panorama
from simreal_gen.scene.material import Material
from simreal_gen.scene.scene import Instance, Scene

_GAIN = (0.5, 2.0, 1.25)
_LAMP = (30.0, 20.0, 10.0)
_TURN_RAD = 0.9


def furnace_error(render: Render, material: Material) -> float:
    """Under even light, a ball that absorbs only by its colour shows that colour."""
    ball = Instance(props.ball(), ORIGIN, material)
    frame = render(Scene((ball,), (camera_at((0.0, -1.6, 1.2)),), Environment(gain=_GAIN)))
    measured = props.mean_color(frame, props.inside(frame.labels.ids > 0))
    backdrop = props.mean_color(frame, props.inside(frame.labels.ids == 0))
    return props.worst_ratio([measured, backdrop], [np.multiply(material.color, _GAIN), _GAIN])


def bounce_error(render: Render) -> float:
    """Under even light, a white bin vanishes, though half of what leaves its floor has bounced."""
    tote = Instance(props.open_box(), ORIGIN, matte(), scale=(0.6, 0.4, 0.2))
    frame = render(Scene((tote,), (camera_at((0.0, 0.0, 0.9)),)))
    return props.worst(props.mean_color(frame, props.inside(frame.labels.ids > 0)), 1.0)


def inverse_square_error(render: Render) -> float:
    """A white floor under a lamp at two heights. The camera looks through the lamp."""
    size_m, errors = (0.2, 0.1), []
    floor = Instance(props.square(), ORIGIN, matte())
    for height_m in (0.5, 1.0):
        lamp = props.lamp_at((0.0, 0.0, height_m), size_m, _LAMP)
        frame = render(Scene((floor,), (camera_at((0.0, 0.0, 1.2)),), DARK, (lamp,)))
        expected = np.multiply(_LAMP, form_factor(size_m, height_m))
        errors.append(props.worst_ratio(props.color_at(frame, (0, 0, 0)), expected))
    return float(np.max(errors))


def shadow_error(render: Render) -> float:
    """What is left of a lamp's light where a card hides it."""
    floor = Instance(props.square(), ORIGIN, matte())
    card = Instance(props.square(), props.moved(0, 0, 0.4), matte((0, 0, 0)), scale=(0.2, 0.2, 1))
    lamp = props.lamp_at((0.0, 0.0, 1.0), (0.05, 0.05), _LAMP)
    frame = render(Scene((floor, card), (camera_at((0.0, -0.9, 0.6)),), DARK, (lamp,)))
    return props.worst(props.color_at(frame, (0, 0, 0)) / props.color_at(frame, (0.3, 0, 0)), 0)


def mirror_error(render: Render) -> float:
    """A lamp shows at its own radiance in a mirror, and not at all to the camera."""
    mirror = Material(color=(1.0, 1.0, 1.0), roughness=0.05, metallic=1.0)
    lamp = props.lamp_at((0.0, 2.0, 0.3), (0.6, 0.3), _LAMP)
    floor = Instance(props.square(), ORIGIN, mirror, scale=(1.0, 3.0, 1.0))
    frame = render(Scene((floor,), (camera_at((0.0, -1.0, 0.15)),), DARK, (lamp,)))
    reflected, direct = props.color_at(frame, (0, 0, 0), 2), props.color_at(frame, (0, 2, 0.3), 2)
    return props.worst([reflected / _LAMP - 1, direct / _LAMP], 0.0)


def backdrop_error(render: Render) -> float:
    """Looking into a turned panorama whose colour tells the direction."""
    errors = []
    for eye in ((-1.0, -0.2, -0.3), (0.3, 1.0, 0.6)):
        camera = camera_at(eye)
        behind = Instance(props.cube(), props.moved(*np.multiply(eye, 9)), matte())
        frame = render(Scene((behind,), (camera,), _turned_compass()))
        for point in ((0.0, 0.0, 0.0), tuple(camera.world_from_camera[:3, :2] @ (0.3, 0.2))):
            direction = np.subtract(point, eye) / np.linalg.norm(np.subtract(point, eye))
            errors.append(props.worst(props.color_at(frame, point), _compass_color(direction)))
    return float(np.max(errors))


def sky_light_error(render: Render) -> float:
    """That panorama lights a white cube: a face takes its colour at 2/3 of the face's normal."""
    cube = Instance(props.cube(), ORIGIN, matte())
    frame = render(Scene((cube,), (camera_at((1.6, 1.5, 1.4)),), _turned_compass()))
    measured = [props.color_at(frame, tuple(normal / 2), 5) for normal in np.eye(3)]
    return props.worst(measured, [_compass_color(2 / 3 * normal) for normal in np.eye(3)])


def form_factor(size_m: tuple[float, float], height_m: float) -> float:
    """The cosine-weighted share of a point's sky that a rectangle centred above it fills."""
    a, b = np.divide(size_m, 2 * height_m)
    root_a, root_b = np.hypot(1, a), np.hypot(1, b)
    quarter = a / root_a * np.arctan(b / root_a) + b / root_b * np.arctan(a / root_b)
    return float(2 * quarter / np.pi)


def compass(height: int = 64) -> Panorama:
    """Its colour in direction d is (1 + d) / 2."""
    polar = (np.arange(height)[:, None] + 0.5) / height * np.pi
    azimuth = (0.5 - (np.arange(2 * height) + 0.5) / (2 * height)) * 2 * np.pi
    x, y = np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth)
    directions = np.stack(np.broadcast_arrays(x, y, np.cos(polar)), axis=-1)
    return Panorama(f"check compass {height}", ((1 + directions) / 2).astype(np.float32))


def _turned_compass() -> Environment:
    return Environment(compass(), rotation_rad=_TURN_RAD)


def _compass_color(direction: Array) -> Array:
    cos, sin = np.cos(_TURN_RAD), np.sin(_TURN_RAD)
    return (1 + np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ direction) / 2
