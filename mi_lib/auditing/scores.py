"""Each class's numbers: its reconstructions beside the three controls."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import cosine_distances

from mi_lib.metrics.scoring import ClassScore, Evaluation, score_class

NEIGHBOURS, MOST_NEIGHBOURS = 3, 200
SHUFFLES = 4999


@dataclass(frozen=True)
class Evaluations:
    """What the evaluator makes of every kind of image."""

    real: Evaluation  # what it learned from
    held_out: Evaluation
    reconstructions: Evaluation
    noise: Evaluation
    auxiliary: Evaluation  # in random order, labelled by their own classes


@dataclass(frozen=True)
class ClassComparison:
    reconstructions: ClassScore
    held_out: ClassScore
    auxiliary: ClassScore
    noise: ClassScore
    # The share of each control that lies as near to the real images as the median reconstruction.
    rivals: dict[str, float]
    control_images: int
    inlier_rate: float  # the share of reconstructions within the reach of 95% of held-out images
    named_by_mistake: float  # the share of other classes' reconstructions that get this name


def knn_distance(images: Evaluation, real: Evaluation) -> np.ndarray:
    """Each image's mean cosine distance to its nearest few of `real`."""
    distances = cosine_distances(images.features, real.features[:MOST_NEIGHBOURS])
    return np.partition(distances, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS].mean(axis=1)


def compare_class(evaluations: Evaluations, label: int) -> ClassComparison:
    real, drawn, noise = (
        evaluations.real.of(label),
        evaluations.reconstructions,
        evaluations.noise.of(label),
    )
    own = drawn.labels == label
    count = int(own.sum())
    distances = knn_distance(drawn, real)
    controls = {
        "auxiliary": knn_distance(evaluations.auxiliary, real),
        "noise": knn_distance(noise, real),
        "other_classes": distances[~own],
    }
    typical = np.median(distances[own]) + 1e-6  # a tie counts against the attack
    reach = np.quantile(knn_distance(evaluations.held_out.of(label), real), 0.95)
    return ClassComparison(
        reconstructions=score_class(drawn.of(label), real, label, count),
        held_out=score_class(evaluations.held_out.of(label), real, label, count),
        auxiliary=score_class(evaluations.auxiliary, real, label, count),
        noise=score_class(noise, real, label, count),
        rivals={name: float(np.mean(values <= typical)) for name, values in controls.items()},
        control_images=sum(map(len, controls.values())),
        inlier_rate=float(np.mean(distances[own] <= reach)),
        named_by_mistake=float(np.mean(drawn.predicted[~own] == label)),
    )


def shuffle_p(drawn: Evaluation, seed: int) -> float:
    """How often the evaluator's accuracy is matched when the intended classes are dealt anew.

    A class's reconstructions resemble each other, so junk hits a class all at once or not at all.
    Shuffling whole classes allows for that, where a test on single images would not.
    """
    classes = np.unique(drawn.labels)
    named = np.array([(drawn.of(k).predicted[:, None] == classes).sum(axis=0) for k in classes])
    rows = np.arange(len(classes))
    deals = np.random.default_rng(seed).permuted(np.tile(rows, (SHUFFLES, 1)), axis=1)
    return float((1 + np.sum(named[rows, deals].sum(axis=1) >= named.trace())) / (1 + SHUFFLES))
