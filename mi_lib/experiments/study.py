"""A study: one target, its evaluator, the attacker's images and each attack's budget."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from mi_lib.datasets import CATALOG, Data, ImageSet, bundled_auxiliary
from mi_lib.datasets.sources import catalog_name
from mi_lib.errors import MiLibError
from mi_lib.experiments.given_model import GivenModel
from mi_lib.experiments.jobs import (
    Features,
    HeldOutAccuracy,
    Images,
    Invert,
    NameByNearestMean,
    Score,
    Unrelated,
    Victim,
)
from mi_lib.inversion import Attack, Reconstructions, make_attack
from mi_lib.inversion.target import PerChannel
from mi_lib.models import TrainClassifier

CEILING, FLOOR = "held-out real", "auxiliary"
MOST_EPOCHS = 60  # for a small set, whose epochs are short
LARGEST_EVALUATOR = 64  # pixels a side: its first layers work at full resolution


@dataclass(frozen=True, kw_only=True)
class Study:
    target: Victim
    evaluator: TrainClassifier  # its data is the private set that every score refers to
    aux: Data
    attacks: tuple[Attack, ...]  # any other attack runs with its own defaults
    per_class: int
    features: Features
    namers: tuple[str, ...] = ()  # "dinov2" or "pixels": more judges, by the nearest class mean
    test: Data | None = None  # by default the private set's test split
    classes: tuple[int, ...] = ()  # those attacked and scored; all, if empty
    few_classes: tuple[int, ...] = ()  # what `on_few_classes` keeps
    ablation_scale: float = 1.0  # the share of the usual steps that ablations and sweeps get
    seed: int = 0  # of the attacks; the classifiers keep their own

    def seeded(self, seed: int) -> Study:
        return replace(self, seed=seed)

    def on_few_classes(self) -> Study:
        """For attacks that pay for each class in full, such as the paper's."""
        return replace(self, classes=self.few_classes)

    def on_images(
        self,
        train: str | Path,
        test: str | Path | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        kind: str | None = None,
    ) -> Study:
        """The same networks and budgets on your own images, with an auxiliary set of their kind.

        Args:
            train: a path or a name. It may hold both splits.
            test: held-out images. With none here or in `train`, a random sixth is held out.
            size: a side, or the height and width. By default the images' own.
            kind: "photographs" or "drawings", if the images should not decide.
        """
        data = Data(_data_name(train), side=size)
        images = data.load().require_labels()
        held_out = Data(_data_name(test or train), "test", side=images.input_shape[1:])
        if held_out.fingerprint == data.fingerprint:
            data, held_out = replace(data, part="members"), replace(data, part="others")
        elif test and held_out.load().class_names != images.class_names:
            held_out = replace(held_out, classes=images.class_names)
        channels, height, width = images.input_shape
        shrink = min(1, LARGEST_EVALUATOR / max(height, width))
        sizes = (height, width), (round(shrink * height), round(shrink * width))
        target, evaluator = (
            _retrained(network, data, each)
            for network, each in zip((self.target, self.evaluator), sizes, strict=True)
        )
        aux = bundled_auxiliary(channels, images, kind)
        return replace(
            self, target=target, evaluator=evaluator, test=held_out, aux=aux, classes=(),
            few_classes=tuple(range(min(len(self.few_classes), len(images.class_names)))),
        )  # fmt: skip

    def on_model(
        self,
        model: nn.Module,
        input_shape: Sequence[int],
        mean: PerChannel = 0.5,
        std: PerChannel = 0.5,
        *,
        outputs: Sequence[int] | None = None,
        name: str | None = None,
    ) -> Study:
        """The same study with `model` as its target.

        `outputs` gives its output for each of the study's classes, if it has more or another order.
        """
        given = GivenModel(model, input_shape, mean, std, self.evaluator.data, outputs, name)
        return replace(self, target=given)

    def attack(self, attack: str | Attack, scale: float = 1, **settings: Any) -> Attack:
        """The named attack on `scale` times this study's steps, with some settings changed."""
        budgeted = {known.name: known for known in self.attacks}
        chosen = make_attack(budgeted.get(attack, attack) if isinstance(attack, str) else attack)
        if scale != 1 and "steps" in vars(chosen):
            settings = {"steps": max(2, round(scale * vars(chosen)["steps"]))} | settings
        return make_attack(chosen, **settings)

    def with_attacks(self, *attacks: Attack) -> Study:
        """The same study, in which these are what their names stand for."""
        named = {attack.name: attack for attack in (*self.attacks, *attacks)}
        return replace(self, attacks=tuple(named.values()))

    def job(self, attack: str | Attack) -> Invert:
        chosen = self.attack(attack)
        return Invert(self.target, self.aux, chosen, self.per_class, self.seed, self.classes)

    def invert(self, attack: str | Attack) -> Reconstructions:
        """Run an attack, or fetch its stored result."""
        return self.job(attack).reconstructions()

    def held_out(self, classifier: Victim) -> HeldOutAccuracy:
        return HeldOutAccuracy(classifier, self._split("test"))

    def accuracy(self, classifier: Victim) -> float:
        """A classifier's accuracy on the private data's test split."""
        return self.held_out(classifier).result().info["acc1"]

    def private(self, split: str = "train") -> ImageSet:
        """As many real images as an attack draws. Only the metrics ever see these."""
        images = self._sample(split).load()
        return images.select(np.isin(images.labels, self.classes)) if self.classes else images

    def controls(self) -> dict[str, ImageSet]:
        """The best and the worst that a row can score: real images, and unrelated ones."""
        return {name: self.images(name).load() for name in (CEILING, FLOOR)}

    def images(self, source: str | Attack) -> Images:
        """What a control or an attack puts before the evaluator."""
        test = self._sample("test")
        if source in (CEILING, FLOOR):
            return test if source == CEILING else Unrelated(self.aux, test)
        return self.job(source)

    def scoring(self, images: Images) -> Score:
        return Score(images, self._sample("train"), self.evaluator, self.features, self.classes)

    def naming(self, images: Images) -> list[NameByNearestMean]:
        real = replace(self._split("train"), side=self.target.input_shape[1:])
        return [NameByNearestMean(images, real, network) for network in self.namers]

    def score(self, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """Every metric of any images."""
        return asdict(self.scoring(ImageSet("judged", images, labels)).scores())

    def row(self, attack: str | Attack, setting: str = "default") -> dict[str, Any]:
        """One table row: the attack is run if need be, and scored."""
        from mi_lib.experiments.rows import Row  # which is built on this module

        return Row(self, attack, setting).measure()

    def _split(self, split: str) -> Data:
        if split == "test" and self.test:
            return self.test
        return replace(self.evaluator.data, split=split)

    def _sample(self, split: str) -> Data:
        size = self.target.input_shape[1:]
        return replace(self._split(split), per_class=self.per_class, side=size)


def _data_name(source: str | Path) -> str:
    """How `Data` spells it, for which a bare name is always the named set."""
    return catalog_name(source) or (f"./{source}" if str(source) in CATALOG else str(source))


def _retrained(network: Victim, data: Data, size: tuple[int, int]) -> TrainClassifier:
    """On other data, for about as many steps."""
    if not isinstance(network, TrainClassifier):
        raise MiLibError("Choose the images first: call on_images before on_model.")
    shown = network.schedule.epochs * network.data.outline.images
    epochs = min(MOST_EPOCHS, math.ceil(shown / data.outline.images))
    return replace(network, data=data, size=size, schedule=network.schedule.over(epochs))
