"""The compact detector: one stage, one map at stride 8, and an optional mask head."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from simreal_gen.training.assign import STRIDE
from simreal_gen.training.backbone import STRIDES, Backbone
from simreal_gen.training.compact_loss import MASK_PX, collate_compact, dense_losses, mask_loss
from simreal_gen.training.crops import PAD_RGB
from simreal_gen.training.detector import Batch, Detector, Found, to_input
from simreal_gen.training.suppress import clip_boxes, suppress
from simreal_gen.training.tiles import run_tiled

_WIDTH = 96
_MASK_WIDTH = 32
_PRIOR = 0.01  # the first score of every cell; at 0.5 the background would swamp the first steps
_CANDIDATES = 20_000
_MAX_LOG_DISTANCE = 7.0


def _block(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    # BatchNorm, since GroupNorm's statistics would differ between crops, tiles and whole images.
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _lateral(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, stride, stride, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _output(inputs: int, outputs: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(layer.weight, std=0.01)
    assert layer.bias is not None
    nn.init.constant_(layer.bias, bias)
    return layer


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2, mode="bilinear")


def _in_float32(layer: nn.Module, features: Tensor) -> Tensor:
    """bfloat16 has 8 bits: too few to rank scores or to place the side of a large box."""
    with torch.autocast(features.device.type, enabled=False):
        return layer(features.float())


class MaskHead(nn.Module):
    """Tells which pixels in a box show the instance that the box fits."""

    def __init__(self, fine_channels: int) -> None:
        super().__init__()
        self.fine = _lateral(fine_channels, _MASK_WIDTH)
        self.coarse = _lateral(_WIDTH, _MASK_WIDTH)
        self.tower = nn.Sequential(
            _block(_MASK_WIDTH + 4, _MASK_WIDTH),
            *(_block(_MASK_WIDTH, _MASK_WIDTH, dilation) for dilation in (2, 4, 1)),
        )
        self.logits = nn.Conv2d(_MASK_WIDTH, 1, 1)

    def features(self, fine: Tensor, merged: Tensor, log_distances: Tensor) -> Tensor:
        """At stride 4: learnt features, then the pixels from each cell's centre to its box."""
        learnt = functional.relu(self.fine(fine) + _doubled(self.coarse(merged))).float()
        reach_px = (log_distances.detach().clamp(max=_MAX_LOG_DISTANCE).exp() - 0.5) * STRIDE
        return torch.cat([learnt, _doubled(reach_px)], dim=1)

    def forward(self, features: Tensor, regions: Tensor) -> Tensor:
        """Logits (N, M, M) for regions (N, 5): the index in the batch, then the box."""
        patches = roi_align(features, regions, MASK_PX, 1 / STRIDES[0], 1, aligned=True)
        ramp = (torch.arange(MASK_PX, device=patches.device) + 0.5) / MASK_PX
        y, x = torch.meshgrid(ramp, ramp, indexing="ij")
        sides = (regions[:, 3:] - regions[:, 1:3]).clamp(min=1).repeat(1, 2)[..., None, None]
        # Like parts in a heap look the same, but each one's cells predict its own box.
        mismatch = patches[:, -4:] / sides - torch.stack([x, y, 1 - x, 1 - y])
        patches = torch.cat([patches[:, :-4], (8 * mismatch).abs().clamp(max=3)], dim=1)
        return _in_float32(self.logits, self.tower(patches))[:, 0]


class Compact(Detector):
    """Each cell gives a score per class, and its distances to the four sides of a box."""

    def __init__(self, backbone: Backbone, class_count: int, masks: bool) -> None:
        super().__init__()
        self.backbone = backbone
        fine, *coarser = backbone.channels
        self.laterals = nn.ModuleList(_lateral(channels, _WIDTH) for channels in coarser)
        self.mergers = nn.ModuleList(_block(_WIDTH, _WIDTH) for _ in coarser)
        # The stride-4 map tells where in a cell an edge lies.
        self.detail = _lateral(fine, _WIDTH, stride=2)
        self.shared = _block(_WIDTH, _WIDTH)
        self.class_tower = _block(_WIDTH, _WIDTH)
        self.box_tower = _block(_WIDTH, _WIDTH)
        self.logits = _output(_WIDTH, class_count, math.log(_PRIOR / (1 - _PRIOR)))
        self.distances = _output(_WIDTH, 4, math.log(4.0))
        self.mask_head = MaskHead(fine) if masks else None
        self.collate = partial(collate_compact, class_count=class_count, masks=masks)

    def maps(self, images: Tensor) -> list[Tensor]:
        """For uint8 (B, H, W, 3): class logits, log distances and, if any, mask features."""
        fine, at8, at16, at32 = self.backbone(to_input(images))
        merged = self.mergers[2](self.laterals[2](at32))
        merged = self.mergers[1](self.laterals[1](at16) + _doubled(merged))
        merged = self.mergers[0](self.laterals[0](at8) + _doubled(merged) + self.detail(fine))
        merged = self.shared(merged)
        maps = [
            _in_float32(self.logits, self.class_tower(merged)),
            _in_float32(self.distances, self.box_tower(merged)),
        ]
        if self.mask_head:
            maps.append(self.mask_head.features(fine, merged, maps[1]))
        return maps

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, distances, *features = self.maps(batch["images"])
        losses = dense_losses(_by_cell(logits), decode_boxes(distances), batch)
        if self.mask_head:
            losses["mask"] = mask_loss(self.mask_head(features[0], batch["regions"]), batch)
        return losses

    def detect(self, image: Tensor, min_score: float, limit: int) -> Found:
        height, width = image.shape[:2]
        logits, distances, *features = run_tiled(self.maps, _padded(image))
        scores = _by_cell(logits).flatten().sigmoid()
        scores, index = scores.topk(min(_CANDIDATES, int((scores >= min_score).sum())))
        cells, labels = index // logits.shape[1], index % logits.shape[1]
        boxes, whole = clip_boxes(decode_boxes(distances)[cells], width, height)
        found = Found(boxes, scores, labels, None).take(whole)
        kept, boxes = suppress(found.boxes, found.scores, found.labels, limit)
        masks = None
        if self.mask_head:
            masks = self.mask_head(features[0], functional.pad(boxes, (1, 0))).sigmoid()
        return Found(boxes, found.scores[kept], found.labels[kept], masks)


def decode_boxes(log_distances: Tensor) -> Tensor:
    """(B, 4, h, w) to (B * h * w, 4) boxes.

    Each distance runs from the cell's opposite side, so it is positive for any box that touches
    the cell, even one too small to hold the cell's centre.
    """
    height, width = log_distances.shape[2:]
    x = torch.arange(width, device=log_distances.device)
    y = torch.arange(height, device=log_distances.device)[:, None]
    left, top, right, bottom = log_distances.clamp(max=_MAX_LOG_DISTANCE).exp().unbind(1)
    sides = [x + 1 - left, y + 1 - top, x + right, y + bottom]
    return torch.stack(sides, dim=-1).reshape(-1, 4) * STRIDE


def _by_cell(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])


def _padded(image: Tensor) -> Tensor:
    height, width = image.shape[:2]
    canvas = image.new_tensor(PAD_RGB).repeat(height + -height % 32, width + -width % 32, 1)
    canvas[:height, :width] = image
    return canvas
