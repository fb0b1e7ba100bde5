"""The material model and the environment as Cycles nodes."""

from typing import Any

import bpy

ONES = (1.0, 1.0, 1.0)


class Graph:
    """Builds a node tree from expressions. A value is a socket, a number or three numbers."""

    def __init__(self, owner: Any) -> None:
        owner.use_nodes = True
        self._tree = owner.node_tree
        self._tree.nodes.clear()

    def node(self, kind: str, inputs: dict[Any, Any], **settings: Any) -> Any:
        """Add a node and return its outputs."""
        node = self._tree.nodes.new(f"ShaderNode{kind}")
        for name, value in settings.items():
            setattr(node, name, value)
        for name, value in inputs.items():
            socket = node.inputs[name]
            if isinstance(value, bpy.types.NodeSocket):
                self._tree.links.new(value, socket)
            else:
                socket.default_value = (*value, 1.0) if socket.type == "RGBA" else value
        return node.outputs

    def scalar(self, operation: str, *values: Any) -> Any:
        return self.node("Math", dict(enumerate(values)), operation=operation)[0]

    def vector(self, operation: str, *values: Any) -> Any:
        return self.node("VectorMath", dict(enumerate(values)), operation=operation)[0]

    def blend_scalar(self, start: Any, end: Any, amount: Any) -> Any:
        return self.scalar("MULTIPLY_ADD", self.scalar("SUBTRACT", end, start), amount, start)

    def blend_vector(self, start: Any, end: Any, amount: Any) -> Any:
        return self.vector("MULTIPLY_ADD", self.vector("SUBTRACT", end, start), amount, start)

    def texture(self, image: Any, uv: Any) -> Any:
        return self.node("TexImage", {"Vector": uv}, image=image)["Color"]

    def uv(self, layer: str, tile_m: float = 1.0, offset: Any = (0.0, 0.0)) -> Any:
        stored = self.node("UVMap", {}, uv_map=layer)[0]
        return self.vector("MULTIPLY_ADD", stored, (1 / tile_m,) * 3, (*offset, 0.0))


def make_material(name: str, spec: dict[str, Any], assets: Any) -> Any:
    material = bpy.data.materials.new(name)
    graph = Graph(material)
    surface_uv = graph.uv("box_uv", spec["tile_m"], spec["uv_offset"])
    inputs = {
        "Base Color": _color(graph, spec, assets, surface_uv),
        "Roughness": _roughness(graph, spec, assets, surface_uv),
        "Metallic": spec["metallic"],
        "Specular IOR Level": spec["specular"],  # at the default index of 1.5, F0 is 0.08 x this
    }
    if spec["wear_map"]:
        _add_wear(graph, spec, assets, inputs)
    if spec["normal_map"]:
        inputs["Normal"] = _normal(graph, spec, assets, surface_uv)
    shader = graph.node("BsdfPrincipled", inputs, distribution="MULTI_GGX")[0]
    graph.node("OutputMaterial", {"Surface": shader})
    return material


def set_environment(world: Any, spec: dict[str, Any], assets: Any) -> None:
    graph = Graph(world)
    radiance = spec["gain"]
    if spec["panorama"]:
        direction = graph.node("TexCoord", {})["Generated"]
        turn = {"Vector": direction, "Rotation": (0.0, 0.0, -spec["rotation_rad"])}
        lookup = {"Vector": graph.node("Mapping", turn)[0]}
        image = assets.image(spec["panorama"])
        panorama = graph.node("TexEnvironment", lookup, image=image)[0]
        radiance = graph.vector("MULTIPLY", panorama, radiance)
        # Left to itself, Cycles builds its importance map at 4096 px for an image without a file.
        world.cycles.sampling_method = "MANUAL"
        world.cycles.sample_map_resolution = min(max(image.size[0], 64), 2048)
    background = graph.node("Background", {"Color": radiance, "Strength": 1.0})[0]
    graph.node("OutputWorld", {"Surface": background})


def _color(graph: Graph, spec: dict[str, Any], assets: Any, surface_uv: Any) -> Any:
    factors = []
    if spec["vertex_colors"]:
        factors.append(graph.node("VertexColor", {}, layer_name="colors")["Color"])
    if spec["mesh_map"]:
        factors.append(graph.texture(assets.image(spec["mesh_map"], srgb=True), graph.uv("uv")))
    if spec["color_map"]:
        factors.append(graph.texture(assets.image(spec["color_map"], srgb=True), surface_uv))
    color = spec["color"]
    for factor in factors:
        color = graph.vector("MULTIPLY", color, factor)
    return graph.vector("MINIMUM", color, ONES)


def _roughness(graph: Graph, spec: dict[str, Any], assets: Any, surface_uv: Any) -> Any:
    roughness = spec["roughness"]
    if spec["roughness_map"]:
        factor = graph.texture(assets.image(spec["roughness_map"]), surface_uv)
        roughness = graph.scalar("MULTIPLY", roughness, factor)
    return graph.scalar("MINIMUM", roughness, 1.0)


def _add_wear(graph: Graph, spec: dict[str, Any], assets: Any, inputs: dict[str, Any]) -> None:
    uv = graph.uv("box_uv", spec["wear_tile_m"], spec["uv_offset"])
    wear = graph.node("SeparateColor", {0: graph.texture(assets.image(spec["wear_map"]), uv)})
    scratches = graph.scalar("MULTIPLY", wear["Green"], spec["scratches"])
    dirt = graph.scalar("MULTIPLY", wear["Red"], spec["dirt"])
    for amount, color, roughness in (
        (scratches, (spec["scratch_color"],) * 3, spec["scratch_roughness"]),
        (dirt, spec["dirt_color"], spec["dirt_roughness"]),
    ):
        inputs["Base Color"] = graph.blend_vector(inputs["Base Color"], color, amount)
        inputs["Roughness"] = graph.blend_scalar(inputs["Roughness"], roughness, amount)
    inputs["Metallic"] = graph.blend_scalar(inputs["Metallic"], 0.0, dirt)


def _normal(graph: Graph, spec: dict[str, Any], assets: Any, surface_uv: Any) -> Any:
    # The node's own Strength also bends z, and on a back face it reverses the slopes.
    is_back = graph.node("NewGeometry", {})["Backfacing"]
    slope = graph.scalar("MULTIPLY_ADD", is_back, -2 * spec["bump"], spec["bump"])
    gain = graph.node("CombineXYZ", {"X": slope, "Y": slope, "Z": 1.0})[0]
    stored = graph.texture(assets.image(spec["normal_map"]), surface_uv)
    half = (0.5, 0.5, 0.5)
    scaled = graph.vector("MULTIPLY_ADD", graph.vector("SUBTRACT", stored, half), gain, half)
    return graph.node("NormalMap", {"Color": scaled}, uv_map="box_uv")[0]
