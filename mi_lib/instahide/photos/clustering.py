"""Find small groups of encodings that one image dominates, however many images there are."""

import numpy as np

from mi_lib.instahide.arrays import MATMUL_VALUES, Floats, Integers, blocks, unit_rows

GROUP_SIZE = 5
SAME_IMAGE = 0.45
"""Two groups whose centres have this cosine show the same image."""


def tight_groups(coordinates: Floats) -> Integers:
    """Disjoint groups of nearest neighbours, tightest first, each unlike all before it."""
    if len(coordinates) <= GROUP_SIZE:
        return np.empty((0, GROUP_SIZE), np.intp)
    points = unit_rows(coordinates)
    nearest = np.empty((len(points), GROUP_SIZE), np.intp)
    centres = np.empty_like(points)
    for block in blocks(len(points), len(points), MATMUL_VALUES):
        similarity = points[block] @ points.T
        for rank in range(GROUP_SIZE):
            nearest[block, rank] = similarity.argmax(axis=1)
            np.put_along_axis(similarity, nearest[block, rank, None], -np.inf, axis=1)
        centres[block] = points[nearest[block]].sum(axis=1)
    order = np.argsort(-np.linalg.norm(centres, axis=1))
    centres = unit_rows(centres)
    free, leaders = np.ones(len(points), bool), []
    for row in order:
        if free[nearest[row]].all():
            leaders.append(row)
            free[nearest[row]] = False
            free &= centres @ centres[row] < SAME_IMAGE
    return nearest[leaders]
