import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from simreal_gen.core.errors import SimrealError
from simreal_gen.training.inference import features
from simreal_gen.training.inference.features import FeatureExtractor


def pattern(side):
    y, x = np.indices((side, side))
    return np.dstack([x * 2, y * 2, (x // 16 + y // 16) % 2 * 200]).astype(np.uint8)


@pytest.mark.slow
def test_dinov2_gives_the_features_of_its_reference_implementation():
    """The expected values are `pooler_output` of transformers' Dinov2Model on the same pixels."""
    try:
        extract = FeatureExtractor("facebook/dinov2-small")
    except SimrealError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("needs facebook/dinov2-small from the Hugging Face hub")
    large, small = extract([pattern(224)])[0], extract([pattern(112)] * 17)
    assert large[:4] == pytest.approx([-2.1269, 1.7676, -1.7406, -3.4737], abs=2e-3)
    assert small.shape == (17, 384) and small[-1, :4] == pytest.approx(
        [-1.2855, 2.1745, -0.5101, -1.9114], abs=2e-3
    )


def test_a_failed_download_names_the_key_for_a_local_file(monkeypatch):
    def offline(*arguments):
        raise ConnectionError

    monkeypatch.setattr(features, "hf_hub_download", offline)
    with pytest.raises(SimrealError, match=r"Cannot download facebook/.*features=PATH"):
        FeatureExtractor("facebook/dinov2-small")


def test_a_missing_or_foreign_file_is_refused(tmp_path):
    with pytest.raises(SimrealError, match="does not exist"):
        FeatureExtractor(str(tmp_path))
    save_file({"cls_token": torch.zeros(1, 1, 384)}, tmp_path / "model.safetensors")
    (tmp_path / "text.safetensors").write_text("no weights")
    for path in (tmp_path, tmp_path / "text.safetensors"):
        with pytest.raises(SimrealError, match="not DINOv2 weights"):
            FeatureExtractor(str(path))
