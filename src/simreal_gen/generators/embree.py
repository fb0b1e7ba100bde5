"""Embree 4's C interface: building acceleration structures."""

import ctypes
import importlib.util
import platform
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError

_TRIANGLES, _INSTANCE = 0, 121
_INDEX_BUFFER, _VERTEX_BUFFER = 0, 1
_UINT3, _FLOAT3, _FLOAT3X4_ROW_MAJOR = 0x5003, 0x9003, 0x9134
_ROBUST = 4  # watertight: no ray slips between two triangles
_HIGH_QUALITY = 2
_HAS_PACKETS_OF_16 = 34

_HANDLE, _INT, _SIZE = ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "rtcNewDevice": (_HANDLE, ctypes.c_char_p),
    "rtcGetDeviceError": (_INT, _HANDLE),
    "rtcGetDeviceProperty": (ctypes.c_ssize_t, _HANDLE, _INT),
    "rtcNewScene": (_HANDLE, _HANDLE),
    "rtcSetSceneFlags": (None, _HANDLE, _INT),
    "rtcSetSceneBuildQuality": (None, _HANDLE, _INT),
    "rtcCommitScene": (None, _HANDLE),
    "rtcReleaseScene": (None, _HANDLE),
    "rtcNewGeometry": (_HANDLE, _HANDLE, _INT),
    "rtcSetNewGeometryBuffer": (_HANDLE, _HANDLE, _INT, _INT, _INT, _SIZE, _SIZE),
    "rtcSetGeometryInstancedScene": (None, _HANDLE, _HANDLE),
    "rtcSetGeometryTransform": (None, _HANDLE, _INT, _INT, _HANDLE),
    "rtcCommitGeometry": (None, _HANDLE),
    "rtcAttachGeometryByID": (None, _HANDLE, _HANDLE, _INT),
    "rtcReleaseGeometry": (None, _HANDLE),
}


class Tracer(NamedTuple):
    """What a kernel needs to cast packets: addresses of a scene and of two functions."""

    scene: int
    intersect: int
    occluded: int
    width: int  # 16, or 8 for two calls a packet


def require_embree() -> None:
    """Labels need it with every back end. An installation on Linux for ARM comes without it."""
    if importlib.util.find_spec("embreex") is None:
        raise SimrealError(
            f"making images needs embreex, which is not installed on this {platform.machine()} "
            "machine. It has wheels for macOS and for Linux on x86-64, but none for Linux on ARM. "
            "Generate on one of those; training, scoring and exporting work here."
        )


@cache
def _library() -> Any:
    require_embree()
    # Importing the wheel's own module loads the libraries that Embree depends on.
    package = Path(importlib.import_module("embreex.rtcore").__file__ or "").parent
    folders = (package.with_name("embreex.libs"), package / ".dylibs", package)
    files = [file for folder in folders for file in sorted(folder.glob("*embree4*"))]
    if not files:
        raise SimrealError(
            f"{package} holds no Embree 4. Run: pip install --force-reinstall 'embreex>=4.4'"
        )
    library = ctypes.CDLL(str(files[0]))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


@cache
def _device() -> int:
    # One thread: a worker owns one core, and the tree then does not depend on timing.
    return _library().rtcNewDevice(b"threads=1,frequency_level=simd512")


class Bvh:
    """An Embree scene, freed with this object."""

    def __init__(self, geometries: Sequence[int], nbytes: int, high_quality: bool) -> None:
        embree = _library()
        self.nbytes = nbytes
        self.handle: int = embree.rtcNewScene(_device())
        weakref.finalize(self, embree.rtcReleaseScene, self.handle)
        embree.rtcSetSceneFlags(self.handle, _ROBUST)
        if high_quality:
            embree.rtcSetSceneBuildQuality(self.handle, _HIGH_QUALITY)
        for index, geometry in enumerate(geometries):
            embree.rtcCommitGeometry(geometry)
            embree.rtcAttachGeometryByID(self.handle, geometry, index)
            embree.rtcReleaseGeometry(geometry)
        embree.rtcCommitScene(self.handle)
        if code := embree.rtcGetDeviceError(_device()):
            raise RuntimeError(f"Embree could not build a scene (error {code})")

    def tracer(self, width: int | None = None) -> Tracer:
        """By default with the widest packets that this processor has."""
        embree = _library()
        width = width or (16 if embree.rtcGetDeviceProperty(_device(), _HAS_PACKETS_OF_16) else 8)
        intersect, occluded = (
            ctypes.cast(getattr(embree, f"{name}{width}"), _HANDLE).value or 0
            for name in ("rtcIntersect", "rtcOccluded")
        )
        return Tracer(self.handle, intersect, occluded, width)


def mesh_bvh(vertices: Array, faces: Array) -> Bvh:
    embree = _library()
    geometry = embree.rtcNewGeometry(_device(), _TRIANGLES)
    for kind, layout, rows in (
        (_VERTEX_BUFFER, _FLOAT3, np.ascontiguousarray(vertices, np.float32)),
        (_INDEX_BUFFER, _UINT3, np.ascontiguousarray(faces, np.uint32)),
    ):
        buffer = embree.rtcSetNewGeometryBuffer(geometry, kind, 0, layout, 12, len(rows))
        ctypes.memmove(buffer, rows.ctypes.data, rows.nbytes)
    # About 150 bytes a triangle. Splitting CAD's long thin triangles pays off, except on huge
    # meshes, where it would take seconds.
    return Bvh([geometry], 150 * len(faces) + 4096, high_quality=len(faces) < 100_000)


def instanced_bvh(meshes: Sequence[Bvh], world_from_mesh: Array) -> Bvh:
    """Place each mesh by its float32 (3, 4) matrix. Embree keeps the meshes alive."""
    embree = _library()
    geometries = []
    for mesh, matrix in zip(meshes, world_from_mesh, strict=True):
        geometry = embree.rtcNewGeometry(_device(), _INSTANCE)
        embree.rtcSetGeometryInstancedScene(geometry, mesh.handle)
        embree.rtcSetGeometryTransform(geometry, 0, _FLOAT3X4_ROW_MAJOR, matrix.ctypes.data)
        geometries.append(geometry)
    return Bvh(geometries, 0, high_quality=False)
