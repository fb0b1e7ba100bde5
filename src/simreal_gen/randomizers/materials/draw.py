"""Draws the materials of the parts, the bin, the ground and the clutter."""

import colorsys
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import mul, truediv
from typing import TYPE_CHECKING

import numpy as np

from simreal_gen.assets.library import class_id
from simreal_gen.core.arrays import Rgb
from simreal_gen.core.config.draw import Draw, as_columns, branch, brief, pick, spread
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.randomizers.materials import details
from simreal_gen.randomizers.materials.config import (
    STATED_DETAIL,
    USUAL_DETAIL,
    Materials,
    kind_of,
    usual_material,
)
from simreal_gen.randomizers.materials.finishes import (
    FINISHES,
    OWN,
    PART_COLOR,
    POSTER,
    TEXTURE,
    Finish,
    material_of,
)
from simreal_gen.scene.material import Material, Patch, Surface, clear_material
from simreal_gen.scene.mesh import Mesh

if TYPE_CHECKING:
    from simreal_gen.assets.textures.library import TextureLibrary

_MAX_ALBEDO = 0.95
# Each of the user's textures costs a decode, so a scene's objects share a few.
_TEXTURES_PER_SCENE = 3
_FLATS = ("ground", "sheet", "board")
# Grease, grime, rust and dust.
_DIRT_COLORS = ((0.03, 0.025, 0.02), (0.08, 0.06, 0.04), (0.16, 0.07, 0.03), (0.3, 0.27, 0.23))
# Shares of coloured objects up to each hue: reds, yellows and blues are commoner than purples.
_HUES = (0, 0.4, 0.58, 0.85, 0.92, 1), (0, 0.16, 0.53, 0.66, 0.94, 1)


class MaterialDrawer:
    """Gives each object of an arrangement its material."""

    def __init__(
        self, config: Materials, classes: Mapping[int, str], library: "TextureLibrary"
    ) -> None:
        self._config = config
        self._library = library
        self._by_class = {
            class_id(key, classes, "materials.classes"): value
            for key, value in config.classes.items()
        }
        self._colors = {
            class_id(key, classes, "materials.colors"): value
            for key, value in config.colors.items()
        }
        self._mean_colors: dict[str, Rgb] = {}
        named = {key: getattr(config, key) for key in ("parts", "bin", "ground", "clutter")}
        named |= {f"classes.{key}": value for key, value in config.classes.items()}
        for key, value in named.items():
            if value is not None and TEXTURE in value.stated() and not library.index.textures:
                raise SimrealError(
                    f"materials.{key}={TEXTURE} means your own textures. Give textures=FOLDER."
                )

    def draw(self, arrangement: Arrangement, draw: Draw) -> list[Material]:
        """Draw one material for each object, in the objects' order."""
        objects = arrangement.objects
        where = {
            role: [index for index, placed in enumerate(objects) if placed.role == role]
            for role in ("ground", "bin", "part", "clutter", "fixture")
        }
        parts = self._draw_parts([objects[index] for index in where["part"]], draw)
        materials = dict(zip(where["part"], parts, strict=True))
        models = [(objects[index].mesh, materials[index]) for index in where["part"]]
        # About what one view takes in, so that a texel is near a pixel in size.
        view_m = max(4 * arrangement.part_size_m, 0.7 * np.ptp(arrangement.workspace, axis=0).max())
        for role in ("ground", "bin", "clutter"):
            records = []
            for number, index in enumerate(where[role]):
                own, placed = branch(draw, f"{role}/{number}"), objects[index]
                name = self._draw_name(placed, role, kind_of(placed, arrangement), own)
                if name == PART_COLOR and models:
                    materials[index] = self._like_part(models, own)
                else:
                    size_m = min(1.3 * _size_m(placed), view_m) if role == "clutter" else view_m
                    material = self._look(placed.mesh, name, float(size_m), own, draw)
                    materials[index] = self._painted(material, placed, own)
                records.append(own.record)
            if records:
                draw.note(role, as_columns(records) if role == "clutter" else brief(records[0]))
        records = []
        for number, index in enumerate(where["fixture"]):
            own, placed = branch(draw, f"fixture/{number}"), objects[index]
            name = self._draw_name(placed, None, "part", own)
            size_m = float(min(_size_m(placed), view_m))
            material = self._look(placed.mesh, name, size_m, own, draw)
            materials[index] = self._painted(material, placed, own)
            records.append(own.record)
        if records:
            draw.note("fixtures", as_columns(records))
        return [materials[index] for index in range(len(objects))]

    def _draw_parts(self, parts: list[Placed], draw: Draw) -> list[Material]:
        """Draw one material for each class, as for one batch, and vary it a little by part."""
        rows: dict[str, int] = {}
        batches: list[Material] = []
        batch_records, part_records, materials = [], [], []
        for number, placed in enumerate(parts):
            own = branch(draw, f"part/{number}")
            is_odd = own.value(self._config, "mismatch")
            batch = f"odd/{number}" if is_odd else f"class/{placed.obj_id}"
            if batch not in rows:
                shared = branch(draw, batch)
                shared.note("obj_id", placed.obj_id)
                name = self._draw_name(placed, "parts", "part", shared)
                rows[batch] = len(batches)
                material = self._look(placed.mesh, name, _size_m(placed), shared, draw)
                material = self._painted(material, placed, shared)
                patch = self._draw_detail(placed, material, shared, draw)
                batches.append(replace(material, patch=patch))
                batch_records.append(shared.record)
            materials.append(_vary(batches[own.note("look", rows[batch])], own))
            part_records.append(own.record)
        draw.note("part_looks", as_columns(batch_records))
        draw.note("parts", as_columns(part_records))
        return materials

    def _draw_detail(self, placed: Placed, base: Material, draw: Draw, scene: Draw) -> Patch | None:
        choices, mesh, own = self._config.detail, placed.mesh, branch(draw, "detail")
        if choices is None:
            if base.mesh_color or base.transmission:
                return None
            named = placed.obj_id in self._by_class or placed.obj_id in self._colors
            stated = named or placed.paint or self._config.parts
            choices = STATED_DETAIL if stated else USUAL_DETAIL
        kind = choices.sample(draw.quantile("detail"), draw.strength, -math.inf, math.inf)
        patch = None
        if kind == "second_material":
            name = usual_material("part", False, 0).sample(own.quantile("material"), 1, 0, 0)
            other = self._make(str(name), _size_m(placed), own, scene)
            patch = details.second_material(mesh, other, own)
        elif kind == "label":
            patch = details.label(mesh, self._library, own)
        elif kind != "none" and not base.transmission:  # ridges are maps, which glass has not
            patch = details.ridges(str(kind), mesh, base, self._library, own)
        draw.note("detail", kind if patch else "none")
        return patch

    def _draw_name(self, placed: Placed, key: str | None, kind: str, draw: Draw) -> str:
        choices = self._by_class.get(placed.obj_id)
        if choices is None and placed.paint is not None:
            choices = material_of(placed.paint)
        if choices is None and key is not None:
            choices = getattr(self._config, key)
        if choices is None and key in ("ground", "clutter"):
            if kind != "plain" and placed.name in _FLATS and draw.value(self._config, "posters"):
                return draw.note("material", POSTER)
            if key == "clutter" and draw.value(self._config, "lookalikes"):
                return draw.note("material", PART_COLOR)
        if choices is None:
            choices = usual_material(kind, placed.mesh.has_color, len(self._library.index.textures))
        name = choices.sample(draw.quantile("material"), draw.strength, -math.inf, math.inf)
        if name == OWN and not placed.mesh.has_color:
            name = "grey_plastic"
        return draw.note("material", name)

    def _painted(self, material: Material, placed: Placed, draw: Draw) -> Material:
        """Apply the colour in `materials.colors`, or else the one in the objects file.

        An entry in `materials.classes` overrides the objects file.
        """
        if channels := self._colors.get(placed.obj_id):
            stated = _rgb(
                channel.sample(draw.quantile(f"colors/{index}"), draw.strength, 0, 1)
                for index, channel in enumerate(channels)
            )
            mean = draw.note("color", self._jitter(stated, draw, 0.4))
            own = map(mul, self._own_color(placed.mesh, material), _map_color(material.surface))
            return replace(material, color=_rgb(map(truediv, mean, own)))
        if not (placed.paint and placed.paint.color) or placed.obj_id in self._by_class:
            return material
        mean = draw.note("color", self._jitter(placed.paint.color, draw, 0.4))
        color = _rgb(map(truediv, mean, _map_color(material.surface)))
        return replace(material, color=color, mesh_color=False)

    def _look(self, mesh: Mesh, name: str, size_m: float, draw: Draw, scene: Draw) -> Material:
        """Draw a named material, unless the mesh's own is one clear material all over."""
        if name == OWN and mesh.clear and mesh.clear[0].faces.all():
            return clear_material(mesh.clear[0])
        return self._make(name, size_m, draw, scene)

    def _make(self, name: str, size_m: float, draw: Draw, scene: Draw) -> Material:
        config = self._config
        finish = FINISHES["colored_plastic" if name == PART_COLOR else name]
        surface, metallic = self._surface(name, finish, draw, scene)
        if name == TEXTURE and surface and surface.roughness:
            finish = replace(finish, roughness=(0.8, 1.2))  # the map says how rough it is
        roughness = _between(finish.roughness, draw, "roughness")
        specular = finish.specular
        if not metallic:
            roughness *= draw.value(config, "roughness_scale")
            specular *= draw.value(config, "specular_scale")
        if finish.ior:
            return _clear(finish, roughness, draw)
        scale_m = size_m * draw.value(config, "texture_scale")
        dirt, scratches = (finish.wear * draw.value(config, key) for key in ("dirt", "scratches"))
        wear_map = draw.note("wear", pick(draw, "wear", self._library.variants("wear")))
        return Material(
            color=draw.note("color", self._jitter(_base_color(finish, draw), draw, finish.tint)),
            roughness=draw.note("roughness", min(max(roughness, 0.05), 1.0)),
            metallic=metallic,
            specular=specular,
            mesh_color=name == OWN,
            surface=surface,
            tile_m=finish.tile * scale_m,
            wear=self._library.wear(wear_map) if dirt or scratches else None,
            wear_tile_m=0.7 * scale_m,
            dirt=dirt,
            dirt_color=_DIRT_COLORS[draw.note("dirt_kind", pick(draw, "kind", len(_DIRT_COLORS)))],
            scratches=scratches,
            uv_offset=_uv_offset(draw),
        )

    def _surface(
        self, name: str, finish: Finish, draw: Draw, scene: Draw
    ) -> tuple[Surface | None, float]:
        """Draw a finish's texture maps, and return them with its metallic value."""
        if name == TEXTURE:
            textures = self._library.index.textures
            slot = pick(draw, "surface", _TEXTURES_PER_SCENE)
            number = pick(scene, f"texture/{slot}", len(textures))
            draw.note("surface", f"texture {number}")
            return self._library.texture(number)
        if finish.family is None:
            return None, finish.metallic
        variant = draw.note("surface", pick(draw, "surface", self._library.variants(finish.family)))
        return self._library.surface(finish.family, variant), finish.metallic

    def _jitter(self, color: Rgb, draw: Draw, tint_scale: float = 1.0) -> Rgb:
        brightness = draw.value(self._config, "brightness")
        tint = tint_scale * draw.value(self._config, "tint")
        hue = 2 * math.pi * draw.quantile("hue")
        red, green, blue = (
            value * math.exp(tint * math.cos(hue - channel * 2 * math.pi / 3))
            for channel, value in enumerate(color)
        )
        if max(color) < 1 - 1e-9:  # a colour of 1 or more scales a map
            brightness = min(brightness, _MAX_ALBEDO / max(red, green, blue))
        return red * brightness, green * brightness, blue * brightness

    def _own_color(self, mesh: Mesh, material: Material) -> Rgb:
        """Return the mesh's mean colour if the material tints it, and else white."""
        if not material.mesh_color:
            return 1.0, 1.0, 1.0
        if mesh.key not in self._mean_colors:
            self._mean_colors[mesh.key] = _mean_color(mesh)
        return self._mean_colors[mesh.key]

    def _like_part(self, models: list[tuple[Mesh, Material]], draw: Draw) -> Material:
        """Copy a random part's material, so that only shape tells this clutter from a part."""
        mesh, material = models[draw.note("like_part", int(draw.quantile("like") * len(models)))]
        own = self._own_color(mesh, material)
        color = draw.note("color", self._jitter(_rgb(map(mul, own, material.color)), draw))
        offset = _uv_offset(draw)
        return replace(material, color=color, mesh_color=False, uv_offset=offset, patch=None)


def _between(ends: tuple[float, float], draw: Draw, key: str) -> float:
    low, high = ends
    return (low + high + spread(draw, key) * (high - low)) / 2


def _clear(finish: Finish, roughness: float, draw: Draw) -> Material:
    assert finish.ior
    return Material(
        color=draw.note("color", _base_color(finish, draw)),
        roughness=draw.note("roughness", min(roughness, 1.0)),
        mesh_color=False,
        transmission=1.0,
        ior=draw.note("ior", _between(finish.ior, draw, "ior")),
    )


def _size_m(placed: Placed) -> float:
    low, high = placed.mesh.bounds
    return float(((high - low) * placed.scale).max())


def _uv_offset(draw: Draw) -> tuple[float, float]:
    offset = round(spread(draw, "u") % 1, 2), round(spread(draw, "v") % 1, 2)
    return draw.note("uv_offset", offset)


def _vary(base: Material, draw: Draw) -> Material:
    shade = draw.note("shade", math.exp(0.08 * (1 - base.transmission) * spread(draw, "shade")))
    wear = draw.note("wear", math.exp(0.5 * spread(draw, "wear")))
    return replace(
        base,
        color=_rgb(channel * shade for channel in base.color),
        dirt=min(base.dirt * wear, 1.0),
        scratches=min(base.scratches * wear, 1.0),
        uv_offset=_uv_offset(draw),
        patch=base.patch and replace(base.patch, material=_vary(base.patch.material, draw)),
    )


def _base_color(finish: Finish, draw: Draw) -> Rgb:
    if finish.colors is not None:
        share = 0.5 + spread(draw, "shade") / 2
        return _rgb(a * (b / a) ** share for a, b in zip(*finish.colors, strict=True))
    saturation = min(max(0.55 + 0.42 * spread(draw, "saturation"), 0), 1)
    value = min(max(0.62 + 0.33 * spread(draw, "value"), 0.05), 1)
    rank = (0.7 + spread(draw, "any_hue") / 2) % 1
    shown = colorsys.hsv_to_rgb(float(np.interp(rank, *_HUES)), saturation, value)
    return _rgb(0.01 + 0.9 * channel**2.2 for channel in shown)


def _mean_color(mesh: Mesh) -> Rgb:
    """Return a mesh's mean linear colour, read at its vertices as much of an atlas is empty."""
    color = np.ones((len(mesh.vertices), 3)) if mesh.colors is None else mesh.colors
    if mesh.texture is not None and mesh.uv is not None:
        pixels = mesh.texture.pixels
        rows = (-mesh.uv[:, 1] % 1 * (pixels.shape[0] - 1)).astype(int)
        columns = (mesh.uv[:, 0] % 1 * (pixels.shape[1] - 1)).astype(int)
        color = color * (pixels[rows, columns] / 255) ** 2.2
    return _rgb(np.maximum(color.mean(axis=0), 1e-3).tolist())


def _map_color(surface: Surface | None) -> Rgb:
    """Return the mean linear colour of a material's map, which its colour multiplies."""
    if surface is None:
        return 1.0, 1.0, 1.0
    texels = surface.color.pixels.reshape(-1, 3)
    texels = (texels[:: len(texels) // 1000 | 1] / 255) ** 2.2  # An odd step meets every column.
    return _rgb(np.maximum(texels.mean(axis=0), 1e-3).tolist())


def _rgb(channels: Iterable[float]) -> Rgb:
    red, green, blue = channels
    return red, green, blue
