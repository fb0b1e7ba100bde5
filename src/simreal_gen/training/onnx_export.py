"""A compact detector as one ONNX graph, from an image of any size to its detections."""

import io
import json
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from simreal_gen.core.errors import SimrealError
from simreal_gen.training.compact import Compact
from simreal_gen.training.model_files import ModelInfo, load_detector, read_info
from simreal_gen.training.predictor import find_parts
from simreal_gen.training.traceable import Traceable

FORMAT_VERSION = 1
OPSET = 17
_DESCRIPTION = (
    "image: uint8 (height, width, 3), RGB. boxes: x0, y0, x1, y1 in its pixels, best first. "
    "class_ids: keys of the metadata's `classes`. masks, if there: chances on a grid over each box."
)


def onnx_bytes(folder: Path, min_score: float, limit: int) -> bytes:
    """Checked under onnxruntime, at another size than it was traced at."""
    info = read_info(folder)
    if info.arch != "compact":
        raise SimrealError(f"{folder} is a {info.arch} model. Only arch=compact exports to ONNX.")
    detector = load_detector(folder, info).eval()
    assert isinstance(detector, Compact)
    try:
        model = _traced(Traceable(detector, info, min_score, limit).eval(), info.masks)
        agrees = _agrees(model, detector, info, limit)
    except Exception as error:  # each library has its own kinds
        raise _unfit(folder, info, str(error).strip().partition("\n")[0][:200]) from None
    if not agrees:
        raise _unfit(folder, info, "its scores are not torch's")
    model.producer_name, model.producer_version = "simreal-gen", version("simreal-gen")
    model.doc_string = _DESCRIPTION
    facts = {
        "format_version": FORMAT_VERSION,
        "classes": info.class_names,
        "boxes": info.boxes,
        "camera": info.camera,
        "min_score": min_score,
        "max_detections": limit,
    }
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model.SerializeToString()


def _unfit(folder: Path, info: ModelInfo, cause: str) -> SimrealError:
    return SimrealError(
        f"{folder} does not work as ONNX with the backbone {info.backbone} ({cause}). Train with "
        "a plain convolutional backbone, such as the default."
    )


def _traced(network: Traceable, masks: bool) -> onnx.ModelProto:
    """The tracing exporter, as `torch.export` cannot follow the branches of torchvision's NMS."""
    file, names = io.BytesIO(), ["boxes", "scores", "class_ids", *(["masks"] if masks else [])]
    axes = {"image": {0: "height", 1: "width"}} | {name: {0: "count"} for name in names}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(64, 64, 3, dtype=torch.uint8),),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=names,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _agrees(model: onnx.ModelProto, detector: Compact, info: ModelInfo, limit: int) -> bool:
    """With no least score, so that there is something to compare in any picture."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    (least,) = (tensor for tensor in probe.graph.initializer if tensor.name == "min_score")
    least.CopyFrom(onnx.numpy_helper.from_array(np.zeros((), np.float32), least.name))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    patches = np.random.default_rng(0).integers(0, 256, (7, 11, 3), np.uint8)
    rgb = patches.repeat(15, axis=0).repeat(13, axis=1)
    theirs = session.run(["scores"], {"image": rgb})[0][:5]
    ours = find_parts(detector, info, rgb, 0.0, min(limit, 300)).scores[:5]
    # Half will do, since rounding may decide whether a box at a threshold is kept.
    is_close = np.isclose(theirs[:, None], ours, rtol=0.05)
    paired = min(is_close.any(axis=0).sum(), is_close.any(axis=1).sum())
    return bool(2 * paired >= max(len(theirs), len(ours)))
