"""DINOv2 features, on which the gap report measures distances between image sets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError

_ARCHITECTURES = {384: "small", 768: "base", 1024: "large"}
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BATCH = 16
_PATCH = 14
# From the names of Meta's files on the Hugging Face hub to timm's, applied in order.
_RENAMES = (
    ("embeddings.cls_token", "cls_token"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("encoder.layer.", "blocks."),
    ("attention.attention.query", "attn.qkv"),
    ("attention.output.dense", "attn.proj"),
    ("layer_scale1.lambda1", "ls1.gamma"),
    ("layer_scale2.lambda1", "ls2.gamma"),
    ("layernorm", "norm"),
)


class FeatureExtractor:
    """Computes DINOv2 features. `source` is a Hugging Face repository or its weights on disk."""

    def __init__(self, source: str, device: str | torch.device = "cpu") -> None:
        self.device = torch.device(device)
        path = _weights_file(source)
        try:
            weights = _timm_names(load_file(path))
            size = _ARCHITECTURES[weights["cls_token"].shape[-1]]
            with torch.device("meta"):  # spares the random start, which is slow
                model: Any = timm.create_model(f"vit_{size}_patch14_dinov2", dynamic_img_size=True)
            model.load_state_dict(weights, assign=True)
        except (SafetensorError, KeyError, RuntimeError, OSError):
            raise SimrealError(
                f"features={source}: these are not DINOv2 weights in safetensors form. "
                "Use model.safetensors of facebook/dinov2-small, -base or -large."
            ) from None
        self.model: Any = model.float().eval().to(self.device)
        self.positions = self.model.get_parameter("pos_embed").detach()

    @torch.inference_mode()
    def __call__(self, images: Sequence[Array]) -> Array:
        """Return float32 (N, D) for uint8 RGB images of one size, with sides in multiples of 14."""
        mean, std = (torch.tensor(v, device=self.device)[:, None, None] for v in (_MEAN, _STD))
        self._fit_positions(*images[0].shape[:2])
        vectors = []
        for start in range(0, len(images), _BATCH):
            batch = torch.from_numpy(np.stack(images[start : start + _BATCH])).to(self.device)
            vectors.append(self.model((batch.permute(0, 3, 1, 2) / 255 - mean) / std).cpu())
        return torch.cat(vectors).numpy()

    def _fit_positions(self, height: int, width: int) -> None:
        """Resample the position embeddings without timm's anti-aliasing, as DINOv2 was trained."""
        grid = [height // _PATCH, width // _PATCH]
        positions = resample_abs_pos_embed(self.positions, grid, antialias=False)
        self.model.pos_embed = torch.nn.Parameter(positions, requires_grad=False)
        self.model.patch_embed.grid_size = tuple(grid)


def _weights_file(source: str) -> Path:
    path = Path(source)
    if os.path.exists(path) or source.endswith(".safetensors"):
        path = path / "model.safetensors" if path.is_dir() else path
        if not path.is_file():
            raise SimrealError(f"features={source}: {path} does not exist. Check the path.")
        return path
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        raise SimrealError(
            f"Cannot download {source} from the Hugging Face hub ({type(error).__name__}). Fetch "
            "its model.safetensors on another machine and pass features=PATH, or leave the "
            "feature distances out with features=null."
        ) from None


def _timm_names(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Convert Meta's weights to timm's names and fused QKV. timm's own pass through unchanged."""
    renamed = {}
    for name, tensor in weights.items():
        if name.endswith("mask_token") or ".key." in name or ".value." in name:
            continue
        if ".query." in name:
            tensor = torch.cat(
                [weights[name.replace("query", x)] for x in ("query", "key", "value")]
            )
        for theirs, ours in _RENAMES:
            name = name.replace(theirs, ours)
        renamed[name] = tensor
    return renamed
