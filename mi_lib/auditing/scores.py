"""Each class's numbers: its reconstructions beside the three controls."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import cosine_distances

from mi_lib.auditing.judges import Reading
from mi_lib.auditing.reference import LEAST
from mi_lib.metrics import Estimate, prdc
from mi_lib.metrics.accuracy import mean_share, share

NEIGHBOURS, MOST_NEIGHBOURS = 3, 200
SHUFFLES = 4999


@dataclass(frozen=True)
class Readings:
    """The evaluator's reading of every kind of image."""

    real: Reading  # what it learned from
    held_out: Reading
    reconstructions: Reading
    noise: Reading
    auxiliary: Reading  # in random order, labelled by their own classes


@dataclass(frozen=True)
class Scores:
    n: int
    accuracy: Estimate
    compared: int  # precision and coverage set this many images against as many real ones
    precision: Estimate | None
    coverage: Estimate | None


@dataclass(frozen=True)
class ClassScores:
    reconstructions: Scores
    held_out: Scores
    auxiliary: Scores
    noise: Scores
    # The share of each control that lies as near to the real images as the median reconstruction.
    rivals: dict[str, float]
    control_images: int
    lifelike: float  # the share of reconstructions within the reach of 95% of held-out images
    named_by_mistake: float  # the share of other classes' reconstructions that get this name


def remoteness(images: Reading, real: Reading) -> np.ndarray:
    """Each image's mean cosine distance to its nearest few of `real`."""
    distances = cosine_distances(images.features, real.features[:MOST_NEIGHBOURS])
    return np.partition(distances, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS].mean(axis=1)


def score_class(readings: Readings, label: int) -> ClassScores:
    real, drawn, noise = readings.real.of(label), readings.reconstructions, readings.noise.of(label)
    own = drawn.labels == label
    count = int(own.sum())
    drawn_remoteness = remoteness(drawn, real)
    controls = {
        "auxiliary": remoteness(readings.auxiliary, real),
        "noise": remoteness(noise, real),
        "other_classes": drawn_remoteness[~own],
    }
    typical = np.median(drawn_remoteness[own]) + 1e-6  # a tie counts against the attack
    reach = np.quantile(remoteness(readings.held_out.of(label), real), 0.95)
    return ClassScores(
        reconstructions=_scores(drawn.of(label), real, label, count),
        held_out=_scores(readings.held_out.of(label), real, label, count),
        auxiliary=_scores(readings.auxiliary, real, label, count),
        noise=_scores(noise, real, label, count),
        rivals={name: float(np.mean(values <= typical)) for name, values in controls.items()},
        control_images=sum(map(len, controls.values())),
        lifelike=float(np.mean(drawn_remoteness[own] <= reach)),
        named_by_mistake=float(np.mean(drawn.predicted[~own] == label)),
    )


def _scores(images: Reading, real: Reading, label: int, most: int) -> Scores:
    accuracy = share(float(np.mean(images.predicted == label)), len(images))
    count = min(len(images), len(real), most)
    if count < LEAST:
        return Scores(len(images), accuracy, 0, None, None)
    found = prdc(real.features[:count], images.features[:count])
    precision, coverage = (share(found[name], count) for name in ("precision", "coverage"))
    return Scores(len(images), accuracy, count, precision, coverage)


def averaged(classes: Sequence[Scores]) -> Scores:
    def mean(estimates: list[Estimate | None], counts: list[int]) -> Estimate | None:
        values = [estimate.value for estimate in estimates if estimate]
        return mean_share(values, [count for count in counts if count]) if values else None

    sizes, compared = [scores.n for scores in classes], [scores.compared for scores in classes]
    return Scores(
        sum(sizes),
        mean_share([scores.accuracy.value for scores in classes], sizes),
        sum(compared),
        mean([scores.precision for scores in classes], compared),
        mean([scores.coverage for scores in classes], compared),
    )


def shuffle_p(drawn: Reading, seed: int) -> float:
    """How often the evaluator's accuracy is matched when the intended classes are dealt anew.

    A class's reconstructions resemble each other, so junk hits a class all at once or not at all.
    Shuffling whole classes allows for that, where a test on single images would not.
    """
    classes = np.unique(drawn.labels)
    named = np.array([(drawn.of(k).predicted[:, None] == classes).sum(axis=0) for k in classes])
    rows = np.arange(len(classes))
    deals = np.random.default_rng(seed).permuted(np.tile(rows, (SHUFFLES, 1)), axis=1)
    return float((1 + np.sum(named[rows, deals].sum(axis=1) >= named.trace())) / (1 + SHUFFLES))
