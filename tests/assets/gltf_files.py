"""Writes small glTF files, with full control of how their numbers are stored."""

import base64
import io
import json

import numpy as np

from simreal_gen.assets.meshes.load import load_mesh

# 10 mm a side. In the model it lies in the plane z = 0, where `shows_quadrants` looks.
CORNERS = np.float32([[0, 0, 0], [10, 0, 0], [10, 0, -10], [0, 0, -10]]) / 1000
UV = np.float32([[0, 1], [1, 1], [1, 0], [0, 0]])
_COMPONENTS = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def data_uri(data):
    return "data:application/octet-stream;base64," + base64.b64encode(data).decode()


class Gltf:
    def __init__(self, **header):
        self.header, self.data = {"asset": {"version": "2.0"}, **header}, b""

    def add(self, kind, item):
        self.header.setdefault(kind, []).append(item)
        return len(self.header[kind]) - 1

    def view(self, array, **keys):
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": array.nbytes, **keys}
        self.data += array.tobytes() + bytes(-array.nbytes % 4)
        return self.add("bufferViews", view)

    def accessor(self, array, **keys):
        kind, width = _COMPONENTS[array.dtype.str[1:]], array[0].size
        entry = {"componentType": kind, "type": _TYPES[width], "count": len(array)}
        keys = {"bufferView": self.view(array), **keys}
        return self.add("accessors", entry | {k: v for k, v in keys.items() if v is not None})

    def mesh(self, attributes=(), indices=(0, 1, 2, 0, 2, 3), **primitive):
        """A mesh of one primitive: by default, the square. Attributes are arrays or accessors."""
        given = {"POSITION": CORNERS, **dict(attributes)}.items()
        primitive["attributes"] = {k: v if np.isscalar(v) else self.accessor(v) for k, v in given}
        if indices is not None:
            primitive["indices"] = self.accessor(np.uint16(indices))
        return self.add("meshes", {"primitives": [primitive]})

    def image(self, image, kind="png", **options):
        image.save(stream := io.BytesIO(), kind, **options)
        return self.add("images", {"uri": data_uri(stream.getvalue())})

    def textured(self, image, info=(), sampler=(), **material):
        texture = {"source": self.image(image), "sampler": self.add("samplers", dict(sampler))}
        info = {"index": self.add("textures", texture), **dict(info)}
        return self.add(
            "materials", {"pbrMetallicRoughness": {"baseColorTexture": info}} | material
        )

    def load(self, folder, *roots):
        """Save and load it, with a scene of these new nodes."""
        if roots:
            self.add("scenes", {"nodes": [self.add("nodes", root) for root in roots]})
        buffers = [{"uri": data_uri(self.data), "byteLength": len(self.data)}]
        (folder / "part.gltf").write_text(json.dumps(self.header | {"buffers": buffers}))
        return load_mesh(folder / "part.gltf", None)
