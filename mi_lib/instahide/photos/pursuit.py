"""Explain each encoding by a few images: a shortlist for each slot, then the best combination."""

from itertools import product

import numpy as np

from mi_lib.instahide.arrays import Flags, Floats, Integers

SHORTLIST = 3


def shortlists(scores: Floats, allowed: Flags) -> Integers:
    """From m×slots×candidates scores, each slot's best allowed candidates, side by side."""
    scores = np.where(allowed, scores, scores - 1e9)
    best = scores.argmax(axis=2)[..., None]
    chosen = [best]
    for _ in range(SHORTLIST - 1):
        np.put_along_axis(scores, chosen[-1], -np.inf, axis=2)
        following = scores.argmax(axis=2)[..., None]
        chosen.append(np.where(np.take_along_axis(allowed, following, axis=2), following, best))
    return np.concatenate(chosen, axis=2).reshape(len(scores), -1)


def best_mix(listed: Integers, gram: Floats, match: Floats) -> tuple[Integers, Floats]:
    """One of each slot's `shortlists`, and weights w ≥ 0, that maximise 2 w·match - wᵀ gram w.

    `gram` and `match` are each row's inner products among its listed candidates and with them.
    A candidate that is chosen twice has its whole weight in the first of its slots.
    """
    slots = listed.shape[1] // SHORTLIST
    choices = np.array(list(product(range(SHORTLIST), repeat=slots))) + SHORTLIST * np.arange(slots)
    members = listed[:, choices]
    gram = gram[:, choices[:, :, None], choices[:, None]].astype(np.float64)
    match = match[:, choices].astype(np.float64)
    used = ~np.tril(members[..., None] == members[..., None, :], -1).any(axis=-1)
    # The second pass solves again without the candidates whose weight came out negative.
    for _ in range(2):
        system = gram * (used[..., None] & used[..., None, :]) + 1e-6 * np.eye(slots)
        weights = np.linalg.solve(system, (match * used)[..., None])[..., 0].clip(0)
        used &= weights > 0
    gains = (weights * (2 * match - (gram @ weights[..., None])[..., 0])).sum(axis=-1)
    best = np.arange(len(listed)), gains.argmax(axis=1)
    return members[best], weights[best].astype(np.float32)
