"""Masks as polygons along the edges of their pixels, so that filling gives the mask back."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from simreal_gen.core.arrays import Array


def outlines(mask: Array) -> list[Array]:
    """int (N, 2) corners for each piece of a bool (H, W) mask. Holes are joined to their piece."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return []
    # OpenCV walks through the centres of border pixels. At twice the size each is at one corner.
    crop = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    doubled = np.ascontiguousarray(crop.repeat(2, axis=0).repeat(2, axis=1), np.uint8)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour.reshape(-1, 2) + 1) // 2 + (columns[0], rows[0]) for contour in contours]
    rings = [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)] for ring in rings]
    parents = tree.reshape(-1, 4)[:, 3]
    return [
        bridged([rings[outer], *(rings[hole] for hole in np.flatnonzero(parents == outer))])
        for outer in np.flatnonzero(parents < 0)
    ]


def bridged(rings: list[Array]) -> Array:
    """One ring that goes out to each other ring and back the same way, which adds no area."""
    whole, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        distances, nearest = KDTree(whole).query(ring)
        there = int(np.argmin(distances))
        here = np.asarray(nearest)[there]
        whole = np.vstack([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return whole
