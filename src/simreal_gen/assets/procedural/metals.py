"""Metal surfaces, and the dirt and scratches that any surface may get."""

import numpy as np
from numpy.random import Generator

from simreal_gen.assets.procedural.fields import (
    Maps,
    grid,
    hsv,
    maps,
    mix,
    noise,
    scratch_marks,
    step,
    to_bytes,
)


def brushed(rng: Generator) -> Maps:
    """Fine parallel tool marks."""
    marks = noise(rng, 256, rng.uniform(15, 60), 0.8, rng.uniform(20, 60))
    cloud = noise(rng, 256, 3, 1.8)
    color = 0.93 + 0.02 * marks + 0.015 * cloud
    return maps(color, 0.8 + 0.06 * marks + 0.05 * cloud, 0.05 * marks)


def galvanised(rng: Generator) -> Maps:
    """Zinc crystals, each with its own shade and sheen."""
    across, down = grid(256)
    across, down = across + 0.008 * noise(rng, 256, 12), down + 0.008 * noise(rng, 256, 12)
    cells = int(rng.integers(8, 20))
    seeds = rng.random((cells, cells, 3), np.float32)
    nearest, shade = np.full_like(across, np.inf), np.zeros_like(across)
    for shift in np.ndindex(3, 3):
        column = np.floor(across * cells).astype(int) + shift[0] - 1
        row = np.floor(down * cells).astype(int) + shift[1] - 1
        seed = seeds[row % cells, column % cells]
        distance = np.hypot(
            column + seed[..., 0] - across * cells, row + seed[..., 1] - down * cells
        )
        shade = np.where(distance < nearest, seed[..., 2], shade)
        nearest = np.minimum(nearest, distance)
    return maps(0.87 + 0.1 * shade + 0.012 * noise(rng, 256, 4), 0.95 - 0.3 * shade)


def rusty(rng: Generator) -> Maps:
    """Paint or mill scale, eaten by rust."""
    grain, blotches = noise(rng, 512, 30, 0.9), noise(rng, 512, 3, 1.35, rng.choice([1, 1, 3]))
    start = rng.uniform(-0.6, 0.7)
    rusted = step(blotches, start, start + 0.5)
    rust = mix(hsv(0.04, 0.6, 0.22), hsv(0.065, 0.7, 0.55), step(noise(rng, 512, 8) + grain, -3, 3))
    paint = hsv(rng.uniform(0.1, 0.65), rng.uniform(0, 0.5), rng.uniform(0.3, 0.65))
    return maps(mix(paint, rust, rusted), 0.55 + 0.45 * rusted, 0.3 * grain * rusted)


def tread_plate(rng: Generator) -> Maps:
    """Raised bars in groups that alternate in direction."""
    across, down = grid(256)
    cells, bars = int(rng.choice([4, 6, 8])), int(rng.choice([1, 2, 5]))
    x, y = (across + down) * cells, (across - down) * cells
    turned = (np.floor(x) + np.floor(y)) % 2 == 1
    along, aside = np.where(turned, x, y) % 1 - 0.5, np.where(turned, y, x) % 1
    width = 0.13 if bars == 1 else 0.3
    raised = step(np.hypot(along / 0.46, (aside * bars % 1 - 0.5) / width), 1.1, 0.5)
    grime = noise(rng, 256, 4)
    color = 0.8 + 0.13 * raised + 0.035 * grime
    return maps(color, 0.85 - 0.2 * raised - 0.06 * grime, 1.6 * raised)


def wear(rng: Generator) -> Maps:
    """Dirt in red and scratches in green."""
    smears = step(noise(rng, 256, rng.uniform(2, 6), 1.4, rng.choice([1, 1, 4])), -0.2, 2.2)
    specks = step(noise(rng, 256, 50, 2.5), 2.2, 3.0)
    scratches = scratch_marks(rng, 256, int(rng.integers(40, 160)))
    dirt = np.maximum(smears, specks)
    return {"color": to_bytes(np.dstack([dirt, scratches, np.zeros_like(dirt)]))}
