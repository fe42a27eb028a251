"""Give every slot an image, and every image exactly 2 × epochs slots, by min-cost flow."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import csgraph_from_dense, dijkstra

from mi_lib.instahide.arrays import Floats, Integers
from mi_lib.instahide.photos.labels import Slots
from mi_lib.instahide.photos.mixing import Mixing, slot_matrix
from mi_lib.instahide.photos.similarity import FeatureSpace

TEMPLATE_ROUNDS = 4
PRICE_ROUNDS = 12


def transport(gains: Floats) -> Integers:
    """The column for each row that maximises the total gain, using all columns equally often.

    Successive shortest paths on a graph of the columns alone. The usual reduction to
    `linear_sum_assignment` repeats the columns, so its memory is quadratic in the rows.
    """
    gains = gains.astype(np.float64)
    count, columns = gains.shape
    capacity = count // columns
    if columns == 1:
        return np.zeros(count, np.intp)
    prices = _balancing_prices(gains, capacity)
    chosen = (gains - prices).argmax(axis=1)
    loss = np.empty((columns, columns))  # the least gain lost by moving a row from a to b
    mover = np.zeros((columns, columns), np.intp)
    changed = list(range(columns))
    while (surplus := np.bincount(chosen, minlength=columns) - capacity).any():
        for column in changed:
            rows = np.flatnonzero(chosen == column)
            losses = gains[rows, column, None] - gains[rows]
            loss[column] = losses.min(axis=0, initial=np.inf)
            mover[column] = rows[losses.argmin(axis=0)] if len(rows) else 0
        reduced = csgraph_from_dense(np.maximum(loss - prices[:, None] + prices, 0), np.inf)
        distance, previous = dijkstra(reduced, indices=surplus.argmax(), return_predecessors=True)
        prices -= distance
        changed = [int(np.where(surplus < 0, distance, np.inf).argmin())]
        while (source := previous[changed[-1]]) >= 0:
            chosen[mover[source, changed[-1]]] = changed[-1]
            changed.append(source)
    return chosen


def assign_slots(gains: Floats, slots: Slots, image_classes: Integers) -> Integers:
    """The best m×2 pairs under m×2×n gains, with each slot kept to its class."""
    pairs = np.empty_like(slots.classes)
    for label in range(len(slots.counts)):
        rows, sides = np.nonzero(slots.classes == label)
        images = np.flatnonzero(image_classes == label)
        pairs[rows, sides] = images[transport(gains[rows[:, None], sides[:, None], images])]
    return pairs


def assign_by_features(space: FeatureSpace, slots: Slots, clustered: Mixing, epochs: int) -> Mixing:
    """Extend the clusters to all slots: fit a feature template per image, match, and repeat."""
    image_classes, n = slots.image_classes(epochs), clustered.n
    design = slot_matrix(clustered.pairs, clustered.weights, n)
    explained = design @ (_ridge_inverse(design) @ (design.T @ space.coordinates))
    features = space.suppress(space.coordinates - explained, np.arange(len(explained)))
    # Faint slots and the guessed split of same-class pairs would blur the templates.
    trusted = slots.weights * (slots.weights > 0.08)
    trusted[slots.same_class] /= 2
    for _ in range(TEMPLATE_ROUNDS):
        scores, cosines = _match_templates(features, design, slots, epochs)
        gains = _slot_gains(scores, cosines, slots, image_classes)
        pairs = assign_slots(gains, slots, image_classes)
        design = slot_matrix(pairs, trusted, n)
    return Mixing(pairs, slots.weights, n)


def _balancing_prices(gains: Floats, capacity: int) -> Floats:
    """Column prices that nearly even out the demand, which leaves few paths to find."""
    prices = np.zeros(gains.shape[1])
    for _ in range(PRICE_ROUNDS):
        net = gains - prices
        second, best = np.partition(net, -2, axis=1)[:, -2:].T
        lead = net - np.where(net == best[:, None], second[:, None], best[:, None])
        prices += 0.7 * np.partition(lead, -capacity, axis=0)[-capacity]
    return prices


def _ridge_inverse(design: sparse.csr_array) -> Floats:
    return np.linalg.inv(design.T @ design + 0.05 * np.eye(design.shape[1], dtype=np.float32))


def _match_templates(
    features: Floats, design: sparse.csr_array, slots: Slots, epochs: int
) -> tuple[Floats, Floats]:
    """Each encoding's score against templates fitted without it, and the templates' cosines."""
    inverse = _ridge_inverse(design)
    templates, influence = inverse @ (design.T @ features), design @ inverse
    products = np.zeros_like(influence)
    for rows, images in slots.batches(epochs, 500):
        products[np.ix_(rows, images)] = features[rows] @ templates[images].T
    leverage = (design * influence).sum(axis=1)
    own_part = (1 - (design * products).sum(axis=1)) / (1 - leverage)
    overlaps = templates @ templates.T
    lengths = np.sqrt(overlaps.diagonal()) + 1e-9
    scores = (products - influence * own_part[:, None]) / lengths
    return scores, overlaps / lengths / lengths[:, None]


def _slot_gains(scores: Floats, cosines: Floats, slots: Slots, image_classes: Integers) -> Floats:
    """The weak slot is scored on what the strong slot's best image leaves unexplained."""
    best = np.where(slots.classes[:, :1] == image_classes, scores, -np.inf).argmax(axis=1)
    remainder = scores - 0.7 * cosines[best] * np.take_along_axis(scores, best[:, None], axis=1)
    remainder[slots.same_class, best[slots.same_class]] = -1
    return np.stack([scores, remainder], axis=1) * slots.weights[:, :, None]
