"""The binary data of a glTF file: buffers, their views and accessors."""

import base64
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np

from simreal_gen.assets.formats.companions import gltf_header
from simreal_gen.assets.formats.limits import check_vertices
from simreal_gen.assets.formats.source import Origin, Source
from simreal_gen.core.arrays import Array

Json = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_GLB_HEADER_BYTES = 12


class Gltf:
    """A glTF file's JSON, and the data that it refers to."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._buffers: dict[int, memoryview] = {}
        self._binary = _binary_chunk(source.data) if source.data[:4] == b"glTF" else None
        self.header = gltf_header(source.data)
        if not (version := str(self.header.get("asset", {}).get("version", 2))).startswith("2"):
            raise source.refusal(f"the format of glTF {version}", "as glTF 2.0")
        for accessor in self.header.get("accessors", []):
            if "bufferView" not in accessor:
                check_vertices(source.path, accessor["count"])

    def item(self, kind: str, index: int) -> Json:
        """Look up an entry of one of the file's lists."""
        items = self.header.get(kind, [])
        if not 0 <= index < len(items):
            raise ValueError(f"it refers to {kind}[{index}], which does not exist")
        return items[index]

    def accessor(self, index: int) -> Array:
        """Decode an accessor as (count, components), with floats for normalised integers."""
        accessor = self.item("accessors", index)
        kind, shape = accessor["componentType"], (accessor["count"], _WIDTHS[accessor["type"]])
        if "bufferView" in accessor:
            values = self._array(accessor, kind, shape)
        else:
            values = np.zeros(shape, _COMPONENTS[kind])
        if sparse := accessor.get("sparse"):
            count, rows = sparse["count"], sparse["indices"]
            values = values.copy()
            at = self._array(rows, rows["componentType"], (count, 1))[:, 0]
            values[at] = self._array(sparse["values"], kind, (count, shape[1]))
        if accessor.get("normalized") and values.dtype.kind != "f":
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values

    def image(self, index: int) -> Origin:
        image = self.item("images", index)
        if "bufferView" in image:
            return bytes(self._view(image["bufferView"]))
        return _data_of(image["uri"]) if image["uri"].startswith("data:") else image["uri"]

    def _array(self, where: Json, component: int, shape: tuple[int, int]) -> Array:
        dtype, data = np.dtype(_COMPONENTS[component]), self._view(where["bufferView"])
        row, start = shape[1] * dtype.itemsize, where.get("byteOffset", 0)
        stride = self.item("bufferViews", where["bufferView"]).get("byteStride") or row
        if stride < row or start < 0 or start + stride * (shape[0] - 1) + row > len(data):
            raise ValueError("an accessor does not fit its buffer view")
        return np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize))

    def _view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        start, number = view.get("byteOffset", 0), view["buffer"]
        if number not in self._buffers:
            self._buffers[number] = memoryview(self._buffer(self.item("buffers", number)))
        if not 0 <= start <= start + view["byteLength"] <= len(self._buffers[number]):
            raise ValueError("one of its buffers is cut short")
        return self._buffers[number][start : start + view["byteLength"]]

    def _buffer(self, buffer: Json) -> bytes | memoryview:
        uri = buffer.get("uri")
        if uri is None:
            return self._binary or b""
        if uri.startswith("data:"):
            return _data_of(uri)
        if (file := self.source.companions.files.get(uri)) is None:
            raise ValueError(f"its geometry is in {uri}, which is missing")
        return file.read_bytes()


def _binary_chunk(data: bytes) -> memoryview:
    if len(data) < max(int.from_bytes(data[8:12], "little"), _GLB_HEADER_BYTES + 8):
        raise ValueError("it is cut short")
    json_bytes = int.from_bytes(data[12:16], "little")
    return memoryview(data)[_GLB_HEADER_BYTES + 8 + json_bytes + 8 :]


def _data_of(uri: str) -> bytes:
    kind, _, content = uri.partition(",")
    data = unquote_to_bytes(content)
    return base64.b64decode(data + b"==") if kind.endswith(";base64") else data
