"""The one scoring of images that tables and audits share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mi_lib.datasets import ImageSet
from mi_lib.errors import MiLibError
from mi_lib.metrics.accuracy import Estimate, accuracies, mean_share, wilson_interval
from mi_lib.metrics.extractors import Extractor
from mi_lib.metrics.frechet import frechet_distance
from mi_lib.metrics.prdc import prdc_on_equal_counts, prdc_per_class


@dataclass(frozen=True)
class Evaluation:
    """What an evaluator makes of some images."""

    labels: np.ndarray  # the classes that they are meant to show
    logits: np.ndarray
    features: np.ndarray
    space: str = ""  # of the features

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    def select(self, rows: np.ndarray) -> Evaluation:
        return Evaluation(self.labels[rows], self.logits[rows], self.features[rows], self.space)

    def of(self, label: int) -> Evaluation:
        return self.select(self.labels == label)

    def in_space(self, space: str, features: np.ndarray) -> Evaluation:
        """The same judgements, with another extractor's features of the same images."""
        return replace(self, features=features, space=space)


def evaluate(images: ImageSet, evaluator: Extractor) -> Evaluation:
    features, logits = evaluator(images)
    if logits is None:
        raise MiLibError(f"{evaluator.space} gives features, but cannot name the private classes.")
    return Evaluation(images.labels, logits, features, evaluator.space)


@dataclass(frozen=True)
class Scores:
    """A table row's metrics. One that the images are too few for is NaN."""

    n: int
    acc1: float
    acc5: float
    confidence: float
    precision: float
    recall: float
    density: float
    coverage: float
    fid: float


def score(judged: Evaluation, real: Evaluation) -> Scores:
    """PRDC is a mean over the judged classes, and the Fréchet distance pools them."""
    _require_one_space(judged, real)
    real = real.select(np.isin(real.labels, judged.labels))
    enough = min(len(judged), len(real)) >= 2
    return Scores(
        n=len(judged),
        **accuracies(judged.logits, judged.labels),
        **prdc_per_class(real.features, real.labels, judged.features, judged.labels),
        fid=frechet_distance(real.features, judged.features) if enough else np.nan,
    )


@dataclass(frozen=True)
class ClassScore:
    """How well some images stand for a class, with intervals."""

    n: int
    accuracy: Estimate
    compared: int  # precision and coverage set this many images against as many real ones
    precision: Estimate | None
    coverage: Estimate | None


def score_class(judged: Evaluation, real: Evaluation, label: int, most: int) -> ClassScore:
    """All of `judged` as images of `label`; at most `most` of them meet the class's real ones."""
    _require_one_space(judged, real)
    hits = accuracies(judged.logits, np.full(len(judged), label))["acc1"]
    accuracy = wilson_interval(hits, len(judged))
    count, found = prdc_on_equal_counts(real.of(label).features, judged.features[:most])
    if not count:
        return ClassScore(len(judged), accuracy, 0, None, None)
    precision, coverage = (wilson_interval(found[key], count) for key in ("precision", "coverage"))
    return ClassScore(len(judged), accuracy, count, precision, coverage)


def mean_over_classes(classes: Sequence[ClassScore]) -> ClassScore:
    def mean(estimates: list[Estimate | None], counts: list[int]) -> Estimate | None:
        values = [estimate.value for estimate in estimates if estimate]
        return mean_share(values, [count for count in counts if count]) if values else None

    sizes, compared = [each.n for each in classes], [each.compared for each in classes]
    return ClassScore(
        sum(sizes),
        mean_share([each.accuracy.value for each in classes], sizes),
        sum(compared),
        mean([each.precision for each in classes], compared),
        mean([each.coverage for each in classes], compared),
    )


def _require_one_space(judged: Evaluation, real: Evaluation) -> None:
    if judged.space != real.space:
        raise MiLibError(f"Features of {judged.space} do not compare with those of {real.space}.")
