"""Each class's numbers: its reconstructions beside the three controls."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize

from mi_lib.metrics.scoring import ClassScore, Evaluation, score_class

NEIGHBOURS, MOST_NEIGHBOURS = 3, 200
SHUFFLES = 4999
MOST_AUXILIARY = {False: 5000, True: 500}  # by whether the judge is pretrained, and so slow


@dataclass(frozen=True)
class Evaluations:
    """What the evaluator makes of every kind of image."""

    real: Evaluation  # what it learned from
    held_out: Evaluation
    reconstructions: Evaluation
    noise: Evaluation
    auxiliary: Evaluation  # in random order, labelled by their own classes
    real_looks: np.ndarray  # see `Judge.looks`
    drawn_looks: np.ndarray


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
    likeness: float  # their median's place between junk (0) and held-out images (1)
    alignment: float  # see the function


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
    held_out = knn_distance(evaluations.held_out.of(label), real)
    reach, junk = np.quantile(held_out, 0.95), np.median(controls["noise"])
    return ClassComparison(
        reconstructions=score_class(drawn.of(label), real, label, count),
        held_out=score_class(evaluations.held_out.of(label), real, label, count),
        auxiliary=score_class(evaluations.auxiliary, real, label, count),
        noise=score_class(noise, real, label, count),
        rivals={name: float(np.mean(values <= typical)) for name, values in controls.items()},
        control_images=sum(map(len, controls.values())),
        inlier_rate=float(np.mean(distances[own] <= reach)),
        named_by_mistake=float(np.mean(drawn.predicted[~own] == label)),
        likeness=float((junk - typical) / max(junk - np.median(held_out), 1e-6)),
        alignment=alignment(evaluations, label),
    )


def alignment(evaluations: Evaluations, label: int) -> float:
    """Do a class's reconstructions differ from the others' as its real images do? As a z-score.

    It is the cosine of the two differences, over the spread that it would have if the real one
    were any direction in which images of one class vary. Unlike a shuffle, it needs two classes.
    """
    real, drawn = evaluations.real.labels, evaluations.reconstructions.labels
    classes = np.intersect1d(real, drawn)
    real_means, drawn_means = (
        np.array([looks[labels == k].mean(axis=0) for k in classes])
        for looks, labels in [(evaluations.real_looks, real), (evaluations.drawn_looks, drawn)]
    )
    row = int(np.searchsorted(classes, label))
    true, found = normalize([m[row] - m.mean(axis=0) for m in (real_means, drawn_means)])
    rows = np.flatnonzero(np.isin(real, classes))[:: max(1, len(real) // 1000)]
    variation = evaluations.real_looks[rows] - real_means[np.searchsorted(classes, real[rows])]
    spread = np.linalg.norm(variation @ found) / (np.linalg.norm(variation) + 1e-12)
    return float(true @ found / (spread + 1e-6))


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
