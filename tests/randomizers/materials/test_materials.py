import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from simreal_gen.assets.textures.library import TextureIndex, TextureLibrary
from simreal_gen.assets.textures.sets import find_textures
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.materials.config import Materials
from simreal_gen.randomizers.materials.draw import MaterialDrawer
from simreal_gen.randomizers.materials.finishes import FINISHES, TEXTURE
from simreal_gen.scene.mesh import ClearFaces
from tests.randomizers.heaps import heap

CLASSES = {1: "Hex bolt.v2", 2: "nut"}
LOOKS = TextureLibrary(TextureIndex())


def scenes(arrangement, count=30, strength=1.0, looks=LOOKS, **keys):
    """For each scene, its materials by role and its record."""
    drawer = MaterialDrawer(Materials(**keys), CLASSES, looks)
    for number in range(count):
        draw, by_role = Draw(f"scene {number}", strength), {}
        for placed, material in zip(
            arrangement.objects, drawer.draw(arrangement, draw), strict=True
        ):
            by_role.setdefault(placed.role, []).append(material)
        yield by_role, draw.record


def parts(*arguments, **keys):
    return [material for by_role, _ in scenes(*arguments, **keys) for material in by_role["part"]]


def test_own_colours_are_kept_and_jittered_mildly():
    drawn = parts(heap(color=(0.6, 0.1, 0.1)))
    assert all(m.mesh_color and m.surface is None and m.metallic == 0 for m in drawn)
    gains = np.array([material.color for material in drawn])
    assert 0.5 < gains.min() < 0.8 and 1.25 < gains.max() < 1.8
    assert (gains.max(axis=1) / gains.min(axis=1)).max() < 1.35


def test_at_strength_0_own_colours_are_exact_and_scenes_are_alike():
    drawn = list(scenes(heap("bin", clutter=3, color=(0.6, 0.1, 0.1)), strength=0))
    assert all(record == drawn[0][1] for _, record in drawn)
    for material in drawn[0][0]["part"]:
        assert (material.color, material.dirt, material.scratches) == ((1, 1, 1), 0, 0)


def test_gloss_keys_scale_non_metals_only():
    for name, scale in (("grey_plastic", 0.5), ("steel", 1)):
        usual = parts(heap(), 3, parts=name)
        scaled = parts(heap(), 3, parts=name, roughness_scale=0.5, specular_scale=0.5)
        assert [(m.roughness, m.specular) for m in scaled] == [
            (scale * m.roughness, scale * m.specular) for m in usual
        ]


def test_posters_and_lookalikes_give_way_to_stated_materials():
    def names(**keys):
        ((_, record),) = scenes(heap("table", clutter=6), 1, posters=True, lookalikes=True, **keys)
        return record["ground"]["material"], set(record["clutter"]["material"])

    assert names() == ("poster", {"part_color"})
    assert names(ground="wood", clutter="zinc") == ("wood", {"zinc"})


def test_strength_2_doubles_the_jitter():
    def spread(strength):
        return np.log(
            [m.color for m in parts(heap(color=(0.3, 0.3, 0.3)), strength=strength)]
        ).std()

    assert spread(2) == pytest.approx(2 * spread(1), rel=0.05)


@pytest.mark.parametrize("strength", [1, 2, 10])
def test_materials_stay_physical(strength):
    for by_role, record in scenes(heap("bin", clutter=10), count=15, strength=strength):
        json.dumps(record, allow_nan=False)
        for material in (material for group in by_role.values() for material in group):
            assert min(material.color) > 0 and material.tile_m > 0
            for value in (material.roughness, material.metallic, material.dirt, material.scratches):
                assert 0 <= value <= 1


def test_uncoloured_parts_get_metals_and_black_white_and_coloured_plastics():
    drawn = parts(heap(parts=2), count=100)
    plastics = np.array([material.color for material in drawn if material.metallic == 0])
    assert 0.3 < len(plastics) / len(drawn) < 0.7
    assert (plastics.max(axis=1) < 0.06).sum() > 10 and (plastics.min(axis=1) > 0.5).sum() > 10
    assert (plastics.max(axis=1) > 3 * plastics.min(axis=1)).sum() > 5


def test_parts_of_a_class_are_mostly_alike():
    shares = []
    for by_role, _ in scenes(heap(parts=20, classes=1)):
        batches = Counter(material.roughness for material in by_role["part"])
        shares.append(max(batches.values()) / 20)
        assert len({material.color for material in by_role["part"]}) == 20
    assert 0.85 < np.mean(shares) < 0.99


@pytest.mark.parametrize("key", [1, "1", "Hex bolt.v2", "hex BOLT.v2"])
def test_a_named_class_wins_over_the_material_of_all(key):
    arrangement = heap(parts=2, color=(0.6, 0.1, 0.1))
    for by_role, _ in scenes(arrangement, parts="Aluminum", classes={key: "black_plastic"}):
        bolt, nut = by_role["part"]
        assert bolt.metallic == 0 and max(bolt.color) < 0.08 and not bolt.mesh_color
        assert nut.metallic == 1 and min(nut.color) > 0.4 and not nut.mesh_color


@pytest.mark.parametrize("name", [name for name in FINISHES if name != TEXTURE])
def test_every_name_is_drawn_and_recorded(name):
    ((by_role, record),) = scenes(heap(), count=1, strength=0, ground=name)
    assert record["ground"]["material"] == ("grey_plastic" if name == "own" else name)
    assert record["ground"]["color"] == pytest.approx(by_role["ground"][0].color, rel=0.01)


def test_mistakes_are_named():
    with pytest.raises(SimrealError, match=r"'nutt'.*names are: nut"):
        parts(heap(), classes={"nutt": "steel"})
    with pytest.raises(SimrealError, match="textures="):
        parts(heap(), ground="texture")
    for keys in ({"parts": "stele"}, {"classes": {"nut": "stele"}}):
        with pytest.raises(ValidationError, match="not one of: steel"):
            Materials(**keys)


def test_clutter_can_take_a_parts_colour():
    arrangement = heap(clutter=4, color=(0.05, 0.5, 0.05))
    for by_role, _ in scenes(arrangement, count=5, clutter="part_color"):
        for red, green, blue in (material.color for material in by_role["clutter"]):
            assert green > 5 * max(red, blue)


def test_texture_sizes_follow_the_scenes_scale():
    ((small, _),), ((large, _),) = (scenes(heap("bin", s, clutter=3), count=1) for s in (0.01, 1))
    for role in small:
        for first, second in zip(small[role], large[role], strict=True):
            assert second.tile_m == pytest.approx(100 * first.tile_m)
            assert second.wear_tile_m == pytest.approx(100 * first.wear_tile_m)


def test_users_textures_are_mixed_in_a_few_to_a_scene(tmp_path):
    for number in range(30):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(tmp_path / f"{number}.png")
    looks = TextureLibrary(TextureIndex(find_textures("textures", str(tmp_path))))
    grounds = [record["ground"]["material"] for _, record in scenes(heap(), 60, looks=looks)]
    assert 15 < grounds.count("texture") < 40
    for by_role, _ in scenes(heap(clutter=30), 5, looks=looks, clutter="texture"):
        assert 1 < len({material.surface.key for material in by_role["clutter"]}) <= 3


def test_clear_materials_are_drawn_only_when_asked_for():
    for by_role, _ in scenes(heap("bin", clutter=9)):
        assert not any(material.transmission for each in by_role.values() for material in each)
    for name in ("glass", "clear_plastic"):
        for material in parts(heap(), 9, parts=name):
            assert material.transmission == 1 and 1.45 < material.ior < 1.6
            assert 0.85 < min(material.color) <= max(material.color) < 1 and not material.patch
    (green, *_) = parts(heap(), 1, 0, parts="glass", colors={1: [0.2, 0.9, 0.3]})
    assert green.transmission == 1 and green.color == pytest.approx((0.2, 0.9, 0.3))


@pytest.mark.parametrize("name", ["wood", "cardboard", "rusty_metal"])
def test_a_stated_colour_is_the_mean_of_a_textured_material(name):
    (material, *_) = parts(heap(), 1, 0, parts=name, colors={1: [0.3, 0.4, 0.5]})
    shown = material.color * (material.surface.color.pixels / 255) ** 2.2
    assert shown.mean(axis=(0, 1)) == pytest.approx((0.3, 0.4, 0.5), rel=0.1)


def test_a_mesh_that_is_clear_all_over_gets_its_own_material():
    arrangement = heap(parts=1, color=(0.6, 0.1, 0.1))
    (part,) = (placed for placed in arrangement.objects if placed.role == "part")
    clear = ClearFaces(np.ones(len(part.mesh.faces), bool), (1, 1, 1), 0, 0.9, 1.3, True, (0, 0, 0))
    objects = [replace(part, mesh=replace(part.mesh, clear=(clear,)))]
    arrangement = replace(arrangement, objects=objects)
    assert [(m.transmission, m.ior, m.thin) for m in parts(arrangement, 1)] == [(0.9, 1.3, True)]
    assert not parts(arrangement, 1, parts="steel")[0].transmission
