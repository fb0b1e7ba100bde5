"""The measurements of renderers.py. Each runs in a single-threaded process."""

import hashlib
import io
import json
import platform
import time
from contextlib import closing
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import psutil
import trimesh

from simreal_gen.assets.library import AssetIndex
from simreal_gen.core.machine import keep_freed_memory
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.generators.blenderproc import backend as blenderproc
from simreal_gen.generators.blenderproc import install
from simreal_gen.generators.external.pinhole import make_canvas
from simreal_gen.generators.frames import FrameMaker
from simreal_gen.generators.registry import builtin_backend
from simreal_gen.scene.camera import Intrinsics


@dataclass(frozen=True)
class Job:
    keys: dict  # of `run`
    assets: AssetIndex
    out: Path
    dense: bool = False  # ten times the triangles

    def changed(self, keys, **rest):
        return replace(self, keys={**self.keys, **keys}, **rest)

    def open(self):
        return closing(Maker(self))


@dataclass(frozen=True)
class Cost:
    image_s: float
    stages_s: dict  # of this process alone
    load: dict  # triangles, instances and pixels of a scene


class Maker(SampleMaker):
    """What a worker of `run` does, short of writing the shard."""

    def __init__(self, job):
        self.config = load_run_config(job.keys)
        super().__init__(self.config, job.assets)
        self.edit = densified if job.dense else lambda scene: scene

    def draw(self, scene_index):
        scene, *rest = super().draw(scene_index)
        self.scene = self.edit(scene)
        return self.scene, *rest

    def cost(self, scenes):
        views, loads = range(self.config.views), []
        self.stopwatch.seconds.clear()
        family = psutil.Process().children(recursive=True)
        start_s = core_seconds(family)
        for index in scenes:
            self.make(index, views)
            loads.append(load_of(self.scene))
        seconds, images = core_seconds(family) - start_s, len(scenes) * len(views)
        assert set(psutil.Process().children(recursive=True)) == set(family), "a child restarted"
        stages_s = {name: value / images for name, value in self.stopwatch.seconds.items()}
        load = {name: float(np.mean([item[name] for item in loads])) for name in loads[0]}
        return Cost(seconds / images, stages_s, load)


def start_process():
    cv2.setNumThreads(0)
    keep_freed_memory()


def core_seconds(children):
    return time.process_time() + sum(sum(child.cpu_times()[:4]) for child in children)


def load_of(scene):
    parts, camera = [item for item in scene.instances if item.obj_id], scene.cameras[0].intrinsics
    return {
        "triangles": sum(len(item.mesh.faces) for item in parts),
        "instances": len(parts),
        "pixels": camera.width * camera.height,
    }


def time_trace(job, shared, others):
    """The shared scenes are timed at first sight, after other bins have filled the caches."""
    with job.open() as maker:
        for index in range(others.stop, others.stop + len(others)):
            maker.make(index, [0])
        other_cost = maker.cost(others)
        return maker.cost(shared), other_cost


def time_warm(job, scenes):
    with job.open() as maker:
        for index in scenes:
            maker.make(index, [0])
        return maker.cost(scenes)


def time_blenderproc(job, samples, scenes):
    """BlenderProc with its own light settings, its denoiser, and its depth and segmentation."""
    job = job.changed({"backend": "blenderproc", "render.samples": samples})
    with mock.patch.object(blenderproc.BlenderProcBackend, "stock", True), job.open() as maker:
        drawn = tuple(maker.draw(index)[0] for index in scenes)
        name = digest(drawn, samples, install.VERSION, cpu_name(), child_source())
        path = job.out / "cycles" / f"{name}.json"
        if not path.exists():
            cameras = (camera.intrinsics for scene in drawn for camera in scene.cameras)
            assert all(make_canvas(c, False).lookup is None for c in cameras), (
                "Cycles would pay more"
            )
            # Start-up: Blender starts, and builds these very meshes and textures.
            edit, maker.edit = maker.edit, thumbnail
            for index in scenes:
                maker.make(index, [0])
            maker.edit = edit
            kept = {"image_s": maker.cost(scenes).image_s, "measured": time.strftime("%F %R")}
            write_atomically(path, json.dumps(kept).encode())
            print(f"timed BlenderProc at {samples} samples", flush=True)
    return json.loads(path.read_text())


def reference(job, index, samples):
    """The file of a scene's first view from the `blenderproc` back end."""
    with job.open() as maker:
        scene = maker.draw(index)[0]
        scene = replace(scene, cameras=scene.cameras[:1])
        render = maker.config.render.model_copy(update={"samples": samples})
    name = digest(scene, samples, install.VERSION, blenderproc.BOUNCES)
    path = job.out / "cycles" / f"{name}.npy"
    if not path.exists():
        buffer = io.BytesIO()
        np.save(buffer, next(frame_maker("blenderproc", render).frames(scene, [0])).radiance)
        write_atomically(path, buffer.getvalue())
        print(f"rendered reference {index}", flush=True)
    return path


def radiance(job, index):
    with job.open() as maker:
        return next(
            frame_maker("trace", maker.config.render).frames(maker.draw(index)[0], [0])
        ).radiance


@cache
def frame_maker(backend, render):
    """Kept for the life of the process, as Blender is slow to start."""
    return FrameMaker(builtin_backend(backend, render))


def thumbnail(scene):
    small = Intrinsics(32, 24, 32.0, 32.0, 15.5, 11.5)
    return replace(scene, cameras=tuple(replace(view, intrinsics=small) for view in scene.cameras))


def densified(scene):
    instances = (
        replace(item, mesh=dense_mesh(item.mesh)) if item.obj_id else item
        for item in scene.instances
    )
    return replace(scene, instances=tuple(instances))


_DENSE_MESHES = {}


def dense_mesh(mesh):
    """The same surface in 10 times the triangles: each is cut in 4, and half of those again."""
    if mesh.key not in _DENSE_MESHES:
        names = [n for n in ("vertices", "normals", "colors", "uv") if getattr(mesh, n) is not None]
        columns = [getattr(mesh, name) for name in names]
        table, faces = trimesh.remesh.subdivide(np.hstack(columns), mesh.faces)
        table, faces = trimesh.remesh.subdivide(table, faces, np.arange(0, len(faces), 2))
        columns = np.split(table, np.cumsum([column.shape[1] for column in columns])[:-1], axis=1)
        arrays = dict(zip(names, columns, strict=True))
        if "normals" in arrays:
            arrays["normals"] = trimesh.unitize(arrays["normals"])
        arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
        faces = np.ascontiguousarray(faces, np.int32)
        _DENSE_MESHES[mesh.key] = replace(mesh, key=f"{mesh.key} dense", faces=faces, **arrays)
    return _DENSE_MESHES[mesh.key]


def digest(*values):
    """Of all the numbers in scenes. Content keys are left out: they name what is hashed anyway."""
    hasher = hashlib.sha256()

    def add(value):
        if is_dataclass(value):
            add(tuple(getattr(value, field.name) for field in fields(value) if field.name != "key"))
        elif isinstance(value, tuple):
            for item in (len(value), *value):
                add(item)
        elif isinstance(value, np.ndarray):
            hasher.update(repr(value.shape).encode() + value.tobytes())
        else:
            hasher.update(f"{value};".encode())

    add(values)
    return hasher.hexdigest()[:24]


def child_source():
    """A change to the scripts that drive Blender can change its time."""
    scripts = Path(blenderproc.__file__).with_name("child").glob("*.py")
    return tuple(path.read_text() for path in sorted(scripts))


def cpu_name():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
