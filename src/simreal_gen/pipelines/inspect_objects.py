"""`inspect objects=`: each part's class, size and picture, and all that would stop a run."""

import os
from pathlib import Path

import numpy as np

from simreal_gen.assets.classes import assign_ids
from simreal_gen.assets.fixtures import FixtureFile
from simreal_gen.assets.library import warn_of_twins
from simreal_gen.assets.listed import open_listed
from simreal_gen.assets.meshes import MeshFile
from simreal_gen.assets.objects import PartFile, Problems
from simreal_gen.assets.part import Paint
from simreal_gen.assets.units import METRES_PER_UNIT, format_mm, format_sides
from simreal_gen.assets.watertight import surface_state
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.log import captured
from simreal_gen.randomizers.paints import material_of
from simreal_gen.reports.inspection import Card, Inspection, NoteCollector
from simreal_gen.reports.page import image_uri
from simreal_gen.reports.thumbnails import thumbnail
from simreal_gen.scene.mesh import Mesh

MOST_PICTURES = 500


def inspect_objects(
    source: str, unit: str | None, earlier: str | None
) -> tuple[Inspection, dict[int, str], dict[str, tuple[float, ...]]]:
    """The findings, the classes, and the size of each in millimetres."""
    found, problems = Inspection(source), Problems(collects=True)
    ids: dict[str, int] = {}
    with captured(NoteCollector(found), shown=False):
        listed = open_listed(source, unit, problems)
        warn_of_twins(listed.parts)
        with problems.of("class ids"):
            ids = assign_ids(listed.names, earlier, listed.ids)
    paints = [part.traits.paint for part in listed.parts] + [f.paint for f in listed.fixtures]
    for paint in filter(None, paints):
        with problems.of(paint.origin):
            material_of(paint)

    root = Path(os.path.abspath(os.path.expanduser(source)))
    root = root if root.is_dir() else root.parent
    parts, cards = {part.name: part for part in listed.parts}, list[Card]()
    for name in sorted(listed.names, key=lambda name: ids.get(name, 0)):
        row = {"Id": str(ids.get(name, "?")), "Name": name}
        title = f"{name} (id {row['Id']})"
        if part := parts.get(name):
            row |= {"Size, mm": format_sides(part.file.size, part.metres_per_unit)}
            row |= {"Unit": _unit(part), "Triangles": f"{part.file.triangles:,}"}
            row |= {"File": os.path.relpath(part.file.path, root)}
            cards += [_part_card(title, part, row)] if len(cards) < MOST_PICTURES else []
        else:
            row |= {"Size, mm": "see the error", "Unit": "", "Triangles": "", "File": ""}
            if (file := problems.unsized.get(name)) and len(cards) < MOST_PICTURES:
                row |= {
                    "Triangles": f"{file.triangles:,}",
                    "File": os.path.relpath(file.path, root),
                }
                cards.append(_unsized_card(title, file))
        found.rows.append(row)
    found.galleries = {
        "Parts, from above and from below": cards,
        "Fixtures": [_fixture_card(fixture) for fixture in listed.fixtures],
    }
    counts = {
        ("class", "classes"): len(listed.names),
        ("fixture", "fixtures"): len(listed.fixtures),
    }
    found.figures = {
        nouns[n != 1]: f"{n:,}" for nouns, n in counts.items() if n or "class" in nouns
    }
    found.errors = list(dict.fromkeys(problems.messages.values()))
    sizes_mm = {
        name: tuple(round(1000 * part.metres_per_unit * side, 3) for side in part.file.size)
        for name, part in parts.items()
    }
    return found, dict(sorted((obj_id, name) for name, obj_id in ids.items())), sizes_mm


def _unit(part: PartFile) -> str:
    unit = "the file's" if part.file.own_unit else part.unit
    return unit if part.scale == 1 else f"{unit} x {part.scale:g}"


def _part_card(title: str, part: PartFile, row: dict[str, str]) -> Card:
    mesh, traits = part.load(0).mesh, part.traits
    facts = {"Size": f"{row['Size, mm']} mm; {format_mm(part.diameter_m)} mm across"}
    facts |= {
        "File": row["File"],
        "Surface": surface_state(mesh),
        "Look": _look(mesh, traits.paint),
    }
    turns, axes = (
        len(part.symmetries.get(f"symmetries_{k}", ())) for k in ("discrete", "continuous")
    )
    stated = {
        "Symmetries": (turns or axes) and f"{turns} discrete, {axes} continuous",
        "Up": traits.up and _numbers(traits.up),
        "Weight": traits.weight != 1 and f"{traits.weight:g}",
        "Mass": traits.mass_kg and f"{traits.mass_kg:g} kg",
    }
    facts |= {name: str(value) for name, value in stated.items() if value}
    return Card(
        title, image_uri(thumbnail(mesh, traits.up, (traits.paint or Paint()).color)), facts
    )


def _unsized_card(title: str, file: MeshFile) -> Card:
    """A file that was read, but whose unit is unknown or gives no sound size."""
    sizes = {f"In {u}": f"{format_sides(file.size, m)} mm" for u, m in METRES_PER_UNIT.items()}
    picture = image_uri(thumbnail(file.load("m", 1 / file.diameter)))
    return Card(title, picture, {} if file.own_unit else sizes, failed=True)


def _fixture_card(file: FixtureFile) -> Card:
    fixture = file.load()
    pose, mesh = fixture.world_from_model, fixture.mesh
    corners = mesh.vertices @ pose[:3, :3].T + pose[:3, 3]
    facts = {"Size": f"{format_sides(np.ptp(mesh.bounds, axis=0), 1.0)} mm"}
    facts["In the scene"] = f"{_numbers(corners.min(axis=0))} to {_numbers(corners.max(axis=0))} m"
    facts["Look"] = _look(mesh, fixture.paint)
    picture = thumbnail(mesh, tuple(pose[2, :3]), (fixture.paint or Paint()).color)
    return Card(fixture.name, image_uri(picture), facts)


def _look(mesh: Mesh, paint: Paint | None) -> str:
    if paint is None:
        own = "its own texture" if mesh.texture is not None else "its own colours"
        return own if mesh.has_color else "random metals and plastics"
    color = paint.color and "#" + linear_to_bytes(np.array(paint.color)).tobytes().hex()
    return ", ".join(filter(None, [paint.material or "plastic", color]))


def _numbers(values: object) -> str:
    return f"({', '.join(f'{x:g}' for x in np.round(np.array(values, float), 3) + 0.0)})"
