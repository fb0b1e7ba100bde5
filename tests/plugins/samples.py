"""Tiny samples, made in this process."""

import io
import json
import tarfile

import cv2
import numpy as np

from simreal_gen.assets.library import prepare_assets
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.samples import SampleMaker

SMALL = {"scene": "tabletop", "n": 2, "views": 2, "image_format": "png", "camera.width": 64}
SMALL |= {"layout.count": 4, "clutter.enabled": False, "augment.enabled": False}


def config_of(keys):
    return load_run_config(SMALL | keys)


def maker_of(config):
    return SampleMaker(config, prepare_assets(config))


def sample_of(keys, scene=0):
    """The decoded members of a scene's first view."""
    records = maker_of(config_of(keys)).make(scene, [0])[1]
    with tarfile.open(fileobj=io.BytesIO(records + bytes(1024))) as tar:
        members = {entry.name.partition(".")[2]: tar.extractfile(entry).read() for entry in tar}
    return {
        name.partition(".")[0]: json.loads(data)
        if name.endswith(".json")
        else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        for name, data in members.items()
    }
