"""The detectors on offer."""

import torch

from simreal_gen.training.backbone import Backbone
from simreal_gen.training.compact import Compact
from simreal_gen.training.detector import Detector
from simreal_gen.training.settings import Arch
from simreal_gen.training.torchvision_models import TorchvisionDetector


def build_detector(
    arch: Arch, backbone: Backbone, class_count: int, masks: bool, refine: bool = False
) -> Detector:
    detector: Detector
    if arch == "compact":
        detector = Compact(backbone, class_count, masks, refine)
    else:
        detector = TorchvisionDetector(arch, backbone, class_count)
    return detector.to(memory_format=torch.channels_last)
