import pytest

from simreal_gen.datasets.shards.reader import read_samples
from simreal_gen.pipelines.train import train
from tests.training.shapes import BY_HEART, write_backbone, write_shapes


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes") / "set", n=8)


@pytest.fixture
def rgb(shapes):
    return next(read_samples(shapes)).rgb()


@pytest.fixture(scope="session")
def tiny(shapes, tmp_path_factory):
    """The keys of a training that takes a moment."""
    backbone = write_backbone(tmp_path_factory.mktemp("backbone"))
    sizes = {"steps": 2, "batch_size": 2, "crop_size": 96}
    return {"data": shapes, "backbone": backbone, "device": "cpu", "workers": 0, **sizes}


@pytest.fixture(scope="session")
def overfitted(tiny, tmp_path_factory):
    """The folder of a compact model with masks that has learnt `shapes` by heart."""
    return train(**tiny | BY_HEART, holdout_every=0, out=tmp_path_factory.mktemp("overfitted")).out
