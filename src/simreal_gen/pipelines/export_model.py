"""`export` of a trained detector."""

from simreal_gen.core.storage import local_folder
from simreal_gen.core.storage.outputs import require_replaceable, write_output
from simreal_gen.pipelines.export_config import ExportConfig, ExportResult
from simreal_gen.training.onnx_export import onnx_bytes


def export_model(config: ExportConfig) -> ExportResult:
    assert config.model
    folder, out = local_folder("model", config.model), config.place
    file = out if out.suffix.lower() == ".onnx" else out / "model.onnx"
    require_replaceable(file)
    data = onnx_bytes(folder, config.min_score, config.max_detections)
    write_output(file, data)
    return ExportResult(file, f"the detector ({len(data) / 1e6:.0f} MB), checked with onnxruntime")
