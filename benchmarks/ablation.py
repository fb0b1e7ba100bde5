"""What lighting, materials, clutter, sensor and augment are each worth on LM-O's 200 real photos.

    SIMREAL_DATA=DIR python benchmarks/ablation.py [seeds=1] [out=DIR] [KEY=VALUE]

This is `ablate` at its short budget with the generation keys of lmo.py, and takes any key of it.
The same command goes on where it stopped; more `factors` or `seeds` add to the study.
"""

import sys

import lmo
from common import real_data

from simreal_gen.cli.main import main

if __name__ == "__main__":
    photos = real_data("lmo")
    keys = lmo.generation_keys(photos.parent, lmo.Keys(budget="short"))
    keys |= {"real": photos, "seeds": 1, "out": "out/ablation"}
    # Of a key that is given twice, the later counts.
    sys.exit(main(["ablate", *(f"{key}={value}" for key, value in keys.items()), *sys.argv[1:]]))
