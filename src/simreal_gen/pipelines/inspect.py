"""`inspect`: show how a user's meshes or photos are read, and what would stop a run."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field, model_validator

from simreal_gen.assets.library import warn_of_twins
from simreal_gen.assets.meshes.casting import can_cast
from simreal_gen.assets.meshes.load import MeshFile
from simreal_gen.assets.meshes.prepare import surface_state
from simreal_gen.assets.meshes.units import format_mm, format_sides
from simreal_gen.assets.parts.class_ids import assign_ids
from simreal_gen.assets.parts.fixtures import FixtureFile
from simreal_gen.assets.parts.load import PartFile, Problems
from simreal_gen.assets.parts.objects_file import open_listed
from simreal_gen.assets.parts.part import Paint
from simreal_gen.assets.symmetries.describe import describe, format_vector, symmetry_axes
from simreal_gen.assets.symmetries.find import symmetries_of
from simreal_gen.assets.symmetries.search import NEAR
from simreal_gen.assets.symmetries.sizes import SAME_SIZE, size_families
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count, Section
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.log import captured
from simreal_gen.core.phrases import listing
from simreal_gen.core.processes import map_in_processes
from simreal_gen.core.storage import refuse_ray_working_dir
from simreal_gen.core.storage.images import is_image
from simreal_gen.core.storage.outputs import PAGE_MARK, require_replaceable
from simreal_gen.core.storage.walk import walk_files
from simreal_gen.datasets.real.image_set import ImageItem, ImageSet, open_image_set
from simreal_gen.datasets.real.masks import to_ids
from simreal_gen.datasets.real.photos import photo_item
from simreal_gen.randomizers.materials.finishes import material_of
from simreal_gen.reports.inspection import Card, Inspection, NoteCollector, thumbnail
from simreal_gen.reports.overlays import class_color, draw_boxes, draw_masks
from simreal_gen.reports.page import image_uri, write_page
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.units import METRES_PER_UNIT

_LONGEST_SIDE_PX = 640
_TINY_PX = 4
_MOST_PICTURES = 500  # of parts
_PARTS, _NEAR = "Parts, from above and from below", " (but for details)"
_Pictured = tuple[str, PartFile | MeshFile, dict[str, str]]  # a card's title, its mesh and its row


class InspectConfig(Section):
    objects: str | None = Field(
        None, description="A mesh file, a folder of them or an objects file, as for `run`."
    )
    unit: Literal["mm", "cm", "m", "in"] | None = Field(
        None, description="The unit of `objects`, as for `run`."
    )
    classes: str | None = Field(None, description="An earlier run whose class ids are kept.")
    real: str | None = Field(None, description="A set of photos, labelled or not, as for `gap`.")
    out: str = Field("out/inspect.html", description="The HTML file to write, or a folder for it.")
    n: Count = Field(24, ge=1, le=500, description="How many photos to decode and show.")

    @model_validator(mode="after")
    def _one_source(self) -> "InspectConfig":
        if (self.objects is None) == (self.real is None):
            raise ValueError("give either objects=PATH or real=PATH")
        if self.real is not None and (self.unit or self.classes):
            raise ValueError("unit= and classes= are for objects=; leave them out with real=")
        return self


@dataclass(frozen=True)
class InspectResult:
    out: Path
    classes: dict[int, str]
    sizes_mm: dict[str, tuple[float, ...]]  # of each part's box, by name; empty for photos
    warnings: tuple[str, ...]
    summary: str

    def __str__(self) -> str:
        return f"{self.summary}\nPictures: {self.out}"


def inspect(**keys: Any) -> InspectResult:
    """Read meshes or photos as the other commands would, and write a page of what was found.

    If a file would stop them, the page is still written, and `SimrealError` holds the summary.
    """
    config = load_config(InspectConfig, keys)
    if "://" in config.out:
        raise SimrealError(f"out={config.out}: name a local file.")
    out = Path(config.out)
    refuse_ray_working_dir(out)
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        out /= "inspect.html"
    require_replaceable(out, PAGE_MARK)
    if config.objects is not None:
        found, classes, sizes_mm = _inspect_objects(config.objects, config.unit, config.classes)
    else:
        (found, classes), sizes_mm = _inspect_real(str(config.real), config.n), {}
    write_page(out, "inspect.html", found=found)
    result = InspectResult(out, classes, sizes_mm, tuple(found.warnings), found.text())
    if found.errors:
        raise SimrealError(f"not all of it can be used as it is.\n{result}")
    return result


def _inspect_real(source: str, shown: int) -> tuple[Inspection, dict[int, str]]:
    """Return the findings and classes of a set of photos, decoding only those shown."""
    found = Inspection(source)
    images = _open(source, found)
    found.notes += images.notes
    found.add_count(len(images), "image", "images")
    sizes = Counter(f"{item.width} x {item.height}" for item in images)
    listed = listing((f"{size} ({count:,})" for size, count in sizes.most_common()), 5)
    found.notes.append(f"Read as: {images.layout}. Sizes in pixels: {listed or 'none'}.")
    if lens := next((item.intrinsics for item in images if item.intrinsics), None):
        found.notes.append(
            f"Camera: fx {lens.fx:.1f}, fy {lens.fy:.1f}, cx {lens.cx:.1f}, cy {lens.cy:.1f}."
        )
    if images.labels:
        _count_labels(images, found)
    elif not found.errors:
        found.warnings.append("no labels were found, so these photos cannot be scored.")
    cards = []
    for item in images.spread(shown):
        try:
            cards.append(_card(item, images.classes))
        except SimrealError as error:
            found.errors.append(str(error))
    found.galleries = {f"{len(cards):,} of the images": cards}
    return found, dict(images.classes)


def _open(source: str, found: Inspection) -> ImageSet:
    """Read as much of a set as possible: with labels, else without, else image by image."""
    try:
        return open_image_set(source, None)
    except SimrealError as error:
        first = error
    found.errors.append(str(first))
    with suppress(SimrealError):
        return open_image_set(source, False)
    root, items = Path(source).expanduser(), list[ImageItem]()
    for file in filter(is_image, walk_files(root) if root.is_dir() else []):
        try:
            items.append(photo_item(file, root, len(items)))
        except SimrealError as error:
            found.errors += [] if str(error) in found.errors else [str(error)]
    if not items:
        raise first
    return ImageSet(root, "images", items, notes=["Until that is fixed, no labels are shown."])


def _count_labels(images: ImageSet, found: Inspection) -> None:
    labels = images.labels
    ids, ignored = (
        np.concatenate([getattr(x, key) for x in labels]) for key in ("obj_ids", "ignore")
    )
    boxes = np.concatenate([each.boxes for each in labels])
    in_images = Counter(obj_id for each in labels for obj_id in set(each.obj_ids.tolist()))
    for obj_id in sorted({*images.classes, *in_images}):
        own = ids == obj_id
        typical = "{:.0f} x {:.0f}".format(*np.median(boxes[own, 2:], axis=0)) if own.any() else ""
        row = {"Id": str(obj_id), "Name": images.classes.get(obj_id, "?")}
        row |= {"Instances": f"{own.sum():,}", "Ignored": f"{ignored[own].sum():,}"}
        found.rows.append(row | {"Images": f"{in_images[obj_id]:,}", "Median box, px": typical})
    found.add_count(len(found.rows), "class", "classes")
    found.add_count(len(ids), "instance", "instances")
    empty = sum(not len(each) for each in labels)
    kinds = "boxes and masks" if images.has_masks else "boxes"
    found.notes.append(f"Labels: {kinds}. Images with no objects: {empty:,}.")
    if unseen := [name for obj_id, name in images.classes.items() if not in_images[obj_id]]:
        found.warnings.append(f"no image has a label of: {listing(unseen, 5)}.")
    scored = [(i.name, i.labels.boxes[~i.labels.ignore]) for i in images if i.labels]
    tiny = [name for name, own in scored if (own[:, 2:] < _TINY_PX).any()]
    twice = [name for name, own in scored if len(set(map(tuple, own.tolist()))) < len(own)]
    faults = {f"boxes under {_TINY_PX} px or outside the image": tiny, "the same box twice": twice}
    for fault, names in faults.items():
        if names:
            found.warnings.append(f"{fault}, in {len(names):,} of the images: {listing(names, 5)}.")


def _card(item: ImageItem, classes: dict[int, str]) -> Card:
    scale = _LONGEST_SIDE_PX / max(item.width, item.height)
    size = [max(round(side * scale), 1) for side in (item.width, item.height)]
    picture = cv2.resize(item.load(), size, interpolation=cv2.INTER_AREA)
    facts = {"Pixels": f"{item.width} x {item.height}"}
    if item.labels is not None:
        ids = item.labels.obj_ids.tolist()
        names, colors = [classes.get(n, str(n)) for n in ids], [class_color(n) for n in ids]
        if item.load_masks is not None:
            picture = draw_masks(picture, to_ids(item.load_masks(), *size), colors)
        # OpenCV's font has no accents, so the picture has ids where a name needs them.
        tags = [name if name.isascii() else str(n) for name, n in zip(names, ids, strict=True)]
        picture = draw_boxes(picture, item.labels.boxes * scale, tags, colors)
        counts = Counter(names).items()
        facts["Labels"] = ", ".join(f"{count} x {name}" for name, count in counts) or "no objects"
    return Card(item.name, image_uri(picture), facts)


def _inspect_objects(
    source: str, unit: str | None, earlier: str | None
) -> tuple[Inspection, dict[int, str], dict[str, tuple[float, ...]]]:
    """Return the findings, the classes, and each part's size in millimetres."""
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
    parts, pictured = {part.name: part for part in listed.parts}, list[_Pictured]()
    for name in sorted(listed.names, key=lambda name: ids.get(name, 0)):
        row = {"Id": str(ids.get(name, "?")), "Name": name}
        title = f"{name} (id {row['Id']})"
        if part := parts.get(name):
            row |= {"Size, mm": format_sides(part.file.size, part.metres_per_unit)}
            row |= {"Unit": _unit(part), "Triangles": f"{part.file.triangles:,}"}
            row |= {"File": os.path.relpath(part.file.path, root), "Symmetries": ""}
            pictured += [(title, part, row)] if len(pictured) < _MOST_PICTURES else []
        else:
            row |= {"Size, mm": "see the error", "Unit": "", "Triangles": "", "File": ""}
            row["Symmetries"] = ""
            if (file := problems.unsized.get(name)) and len(pictured) < _MOST_PICTURES:
                row["Triangles"] = f"{file.triangles:,}"
                row["File"] = os.path.relpath(file.path, root)
                pictured.append((title, file, row))
        found.rows.append(row)
    cards = list(map_in_processes(_mesh_card, pictured, len(pictured)))
    for (*_, row), card in zip(pictured, cards, strict=True):
        row["Symmetries"] = card.facts.get("Symmetries", "")
    found.warnings += _size_warnings(listed.parts[:_MOST_PICTURES]) if can_cast() else ()
    if any(row["Symmetries"].endswith(_NEAR) for row in found.rows):
        found.notes.append(
            f"A symmetry{_NEAR} ignores up to {100 * NEAR.share:.0f} % of the surface, so poses "
            "are fitted and scored without it. If those details do not matter to you, state it "
            "under `symmetries` in an objects file."
        )
    if parts:
        found.legends[_PARTS] = (
            "Poses refer to the frame at the dot: x is red, y green and z blue. If the origin lies "
            "outside a picture, a corner shows the directions. Symmetry axes are dashed."
        )
    found.galleries = {
        _PARTS: cards,
        "Fixtures": [_fixture_card(fixture) for fixture in listed.fixtures],
    }
    found.add_count(len(listed.names), "class", "classes")
    if listed.fixtures:
        found.add_count(len(listed.fixtures), "fixture", "fixtures")
    found.errors = list(dict.fromkeys(problems.messages.values()))
    sizes_mm = {
        name: tuple(round(1000 * part.metres_per_unit * side, 3) for side in part.file.size)
        for name, part in parts.items()
    }
    return found, dict(sorted((obj_id, name) for name, obj_id in ids.items())), sizes_mm


def _unit(part: PartFile) -> str:
    unit = "the file's" if part.file.own_unit else part.unit
    return unit if part.scale == 1 else f"{unit} x {part.scale:g}"


def _size_warnings(parts: list[PartFile]) -> Iterator[str]:
    for family in size_families(parts):
        names = listing(f"{part.name} ({format_mm(part.diameter_m)} mm)" for part in family)
        ratios = (b.diameter_m / a.diameter_m for a, b in pairwise(family))
        step = min(max(ratio - 1, SAME_SIZE - 1) for ratio in ratios)
        yield (
            f"these differ only in size: {names}. In a photo, a small one nearby looks like a "
            "large one further off. Only depth or a fixed camera distance tells them apart: "
            f"keep their distance within +-{100 * step / (2 + step):.0f} %, in the cell and in the "
            "camera's keys."
        )


def _mesh_card(pictured: _Pictured) -> Card:
    title, mesh, row = pictured
    return (
        _part_card(title, mesh, row) if isinstance(mesh, PartFile) else _unsized_card(title, mesh)
    )


def _part_card(title: str, part: PartFile, row: dict[str, str]) -> Card:
    loaded = part.load(0)
    mesh, traits, symmetries = loaded.mesh, part.traits, symmetries_of(loaded)
    axes = symmetry_axes(symmetries.fields)
    source = " (stated)" if symmetries.source == "stated" else _NEAR * symmetries.is_approximate
    facts = {"Size": f"{row['Size, mm']} mm; {format_mm(part.diameter_m)} mm across"}
    facts |= {
        "File": row["File"],
        "Surface": surface_state(mesh),
        "Look": _appearance(mesh, traits.paint),
        "Symmetries": describe(axes) + source,
        "Origin": f"{format_vector(-1000 * mesh.bounds.mean(axis=0), 1)} mm from the box's middle",
    }
    stated = {
        "Up": traits.up and format_vector(traits.up),
        "Weight": traits.weight != 1 and f"{traits.weight:g}",
        "Mass": traits.mass_kg and f"{traits.mass_kg:g} kg",
    }
    facts |= {name: str(value) for name, value in stated.items() if value}
    picture = thumbnail(mesh, traits.up, (traits.paint or Paint()).color, axes)
    return Card(title, image_uri(picture), facts)


def _unsized_card(title: str, file: MeshFile) -> Card:
    """Return the card of a mesh whose unit is unknown or gives an implausible size."""
    sizes = {f"In {u}": f"{format_sides(file.size, m)} mm" for u, m in METRES_PER_UNIT.items()}
    picture = image_uri(thumbnail(file.load("m", 1 / file.diameter)))
    return Card(title, picture, {} if file.own_unit else sizes, failed=True)


def _fixture_card(file: FixtureFile) -> Card:
    fixture = file.load()
    pose, mesh = fixture.world_from_model, fixture.mesh
    corners = mesh.vertices @ pose[:3, :3].T + pose[:3, 3]
    facts = {"Size": f"{format_sides(np.ptp(mesh.bounds, axis=0), 1.0)} mm"}
    facts["In the scene"] = (
        f"{format_vector(corners.min(axis=0))} to {format_vector(corners.max(axis=0))} m"
    )
    facts["Look"] = _appearance(mesh, fixture.paint)
    picture = thumbnail(mesh, tuple(pose[2, :3]), (fixture.paint or Paint()).color)
    return Card(fixture.name, image_uri(picture), facts)


def _appearance(mesh: Mesh, paint: Paint | None) -> str:
    if paint is None:
        own = "its own texture" if mesh.texture is not None else "its own colours"
        return own if mesh.has_color else "random metals and plastics"
    color = paint.color and "#" + linear_to_bytes(np.array(paint.color)).tobytes().hex()
    return ", ".join(filter(None, [paint.material or "plastic", color]))
