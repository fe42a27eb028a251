"""Learn a template of features for each image, and which templates make up each encoding.

This is dictionary learning with a dictionary of unknown size: groups of like encodings propose
templates, and those stay that explain encodings which they were not fitted to.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import MATMUL_VALUES, Flags, Floats, Integers, blocks, unit_rows
from mi_lib.instahide.photos.clustering import tight_groups
from mi_lib.instahide.photos.counting import MAX_IMAGES, representatives, typical_use, worth_keeping
from mi_lib.instahide.photos.labels import Labels
from mi_lib.instahide.photos.mixing import Mixing, slot_matrix
from mi_lib.instahide.photos.pursuit import best_mix, shortlists
from mi_lib.instahide.photos.similarity import FeatureSpace
from mi_lib.instahide.photos.weights import evened

SEARCHES = 3
ROUNDS = 3
VISIBLE_SLOTS = 3
SIGNIFICANT = 3  # standard deviations
SAME_TEMPLATE = 0.5
ONE_SHARE = 1.4
CLEAR_WEIGHT = 0.2
OPEN_SHARE = 0.3


def assign_by_features(
    space: FeatureSpace, labels: Labels, epochs: int | None = None, seed: int = 0
) -> Mixing:
    """A first assignment. An image that is also seen mirrored counts as two.

    The space's features are overwritten, as they are the attack's largest array.
    Until the last step, a `Mixing` here has the templates' coefficients for weights.
    """
    features = space.features
    shape = len(features), labels.slots if labels.given else VISIBLE_SLOTS
    found = Mixing(np.zeros(shape, np.intp), np.zeros(shape, np.float32), np.empty(0, np.intp))
    untried = np.ones(len(features), bool)
    for search in range(SEARCHES):
        groups, classes = _proposals(features, space.coordinates, found, labels, untried, seed)
        untried[groups] = search == 0
        _check_count(found.n + len(groups))
        proposed = slot_matrix(groups, np.full(groups.shape, 0.4, np.float32), len(features)).T
        design = sparse.hstack([_design(found), proposed], "csr") if found.n else proposed.tocsr()
        found = replace(found, classes=np.r_[found.classes, classes])
        for _ in range(ROUNDS - 1):
            found = _without_doubles(*_pursue(features, design, found, labels), space.coordinates)
            design = _design(found)
        found, shown = _pursue(features, design, found, labels)
        found = found.keeping(worth_keeping(shown.sum(axis=0), found.classes, labels, epochs))
        if search == 0:
            design = _design(found)
            explained = design @ _fitted(design, space.coordinates)
            space.suppress(space.coordinates - explained)
    for _ in range(2):
        found, _ = _pursue(features, _design(found), found, labels)
    return with_first_weights(found.reweighted(found.weights + 0.02 * labels.given), labels)


def with_first_weights(found: Mixing, labels: Labels) -> Mixing:
    """Turn the templates' coefficients into mixing weights."""
    # The features are about quadratic in the images, so a weight is about a coefficient's root.
    roots = found.weights**0.6
    if labels.given:
        return found.reweighted(labels.shared_out(found.classes[found.pairs], roots))
    return evened(found.reweighted(roots), slots=2)


def _check_count(templates: int) -> None:
    """Refuse a search that has found nothing, or far too much."""
    if templates < 2:
        raise MiLibError("nothing was recovered: too few encodings look alike")
    if templates > 2 * MAX_IMAGES:
        raise MiLibError(
            f"the encodings fall into {templates:,} groups: either they are past the limit of "
            f"{MAX_IMAGES:,} private images, or they are no InstaHide encodings"
        )


def _without_doubles(found: Mixing, shown: sparse.csr_array, coordinates: Floats) -> Mixing:
    """Merge templates whose encodings look alike on average, and add up to one image's share.

    Two photographs of one face look alike too, but each is in its own share of the encodings.
    """
    means = unit_rows(slot_matrix(found.pairs, found.weights**2, found.n).T @ coordinates)
    alike = (means @ means.T > SAME_TEMPLATE) & (found.classes[:, None] == found.classes)
    use, together = shown.sum(axis=0), (shown.T @ shown).toarray()
    alike &= use[:, None] + use - together < ONE_SHARE * typical_use(use)
    return found.merging(representatives(alike, use))


def _proposals(
    features: Floats, coordinates: Floats, found: Mixing, labels: Labels, untried: Flags, seed: int
) -> tuple[Integers, Integers]:
    """Groups among the encodings that the templates explain worst, and each group's class."""
    heaviest, weight = labels.table.argmax(axis=1), labels.table.max(axis=1)
    explained = found.weights.max(axis=1) / weight
    clear = weight >= np.minimum(CLEAR_WEIGHT, weight.max())
    rows = np.flatnonzero(
        untried & clear & (explained <= np.quantile(explained[clear], OPEN_SHARE))
    )
    if found.n:
        design = _design(found)
        residual = features[rows]
        residual -= design[rows] @ _fitted(design, features)
        points = FeatureSpace.fit(residual, seed).coordinates
    else:
        points = coordinates[rows]
    # Evening out the strong directions lets an image of little detail stand out too.
    spread = points.std(axis=0) + 1e-9
    points = points / np.maximum(spread, np.quantile(spread, 0.75))
    groups, extra = [], 1 + 15 // labels.table.shape[1]
    for label in range(labels.table.shape[1]):
        chosen = heaviest[rows] == label
        most = extra + np.count_nonzero(found.classes == label) // 4 if found.n else None
        groups.append(rows[chosen][tight_groups(points[chosen])[:most]])
    joined = np.concatenate(groups)
    return joined, heaviest[joined[:, 0]]


def _design(found: Mixing) -> sparse.csr_array:
    return slot_matrix(found.pairs, found.weights, found.n)


def _ridge_inverse(design: sparse.csr_array) -> Floats:
    return np.linalg.inv(design.T @ design + 0.05 * np.eye(design.shape[1], dtype=np.float32))


def _fitted(design: sparse.csr_array, features: Floats) -> Floats:
    return _ridge_inverse(design) @ (design.T @ features)


def _pursue(
    features: Floats, design: sparse.csr_array, found: Mixing, labels: Labels
) -> tuple[Mixing, sparse.csr_array]:
    """Fit the templates, and match each encoding to them with its own part left out.

    Returns the coefficients as weights, and m×n ones where a template stands out in an encoding.
    """
    inverse = _ridge_inverse(design)
    templates = inverse @ (design.T @ features)
    overlaps = templates @ templates.T
    lengths = np.sqrt(overlaps.diagonal()) + 1e-9
    cosines = overlaps / lengths / lengths[:, None]
    pairs, coefficients = np.empty_like(found.pairs), np.empty_like(found.weights)
    for block in blocks(len(features), 8 * found.n + 1000, MATMUL_VALUES):
        influence, products = design[block] @ inverse, features[block] @ templates.T
        leverage = (design[block] * influence).sum(axis=1)
        own_part = (1 - (design[block] * products).sum(axis=1)) / (1 - leverage)
        match = (products - influence * own_part[:, None]) / lengths
        parts = found.weights[block, :, None] * cosines[found.pairs[block]]
        scores = (match - parts.sum(axis=1))[:, None] + parts
        listed = shortlists(scores, labels.allowed(block, pairs.shape[1], found.classes))
        pairs[block], coefficients[block] = best_mix(
            listed,
            cosines[listed[:, :, None], listed[:, None]],
            np.take_along_axis(match, listed, axis=1),
        )
        if block.start == 0:
            noise = 1.48 * np.median(np.abs(match - np.median(match)))
    clear = coefficients > SIGNIFICANT * noise
    if not labels.given:
        coefficients *= clear
    shown = slot_matrix(pairs, clear.astype(np.float32), found.n)
    return Mixing(pairs, coefficients, found.classes), shown
