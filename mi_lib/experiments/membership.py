"""Membership experiments: random halves of a data set, a stored job of attacks, and its table."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.catalog import Outline
from mi_lib.errors import MiLibError
from mi_lib.experiments.jobs import MEMBERSHIP_IMAGES, HeldOutAccuracy
from mi_lib.experiments.plan import label
from mi_lib.inversion import Target
from mi_lib.inversion.batches import model_logits
from mi_lib.membership import Case, MembershipAttack, References, Roc, pooled
from mi_lib.metrics.roc import MembershipScores
from mi_lib.models import TrainClassifier
from mi_lib.store import Job, Result


@dataclass(frozen=True)
class Half(Data):
    """One side of a random cut through a set's training and test images together."""

    count: int = 1000  # on each side
    seed: int = 0
    recut: int = 0  # from 1, another cut through the same images, for a reference model
    second: bool = False

    @property
    def other(self) -> Half:
        return replace(self, second=not self.second)

    @property
    def inside(self) -> np.ndarray:
        """Which of the pool's images it holds. The pool begins with the first side of cut 0."""
        places = np.arange(2 * self.count)
        if self.recut:
            places = np.random.default_rng([self.seed, self.recut]).permutation(places)
        return (places < self.count) != self.second

    @property
    def _splits(self) -> list[Data]:
        return [Data(self.name, s, self.per_class, self.classes) for s in ("train", "test")]

    @property
    def outline(self) -> Outline:
        return self._splits[0].outline._replace(images=self.count)

    @property
    def fingerprint(self) -> str:
        parts = [split.fingerprint for split in self._splits], self.seed, self.inside.tolist()
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    def load(self) -> ImageSet:
        whole, _ = pooled(*(split.load() for split in self._splits))
        if len(whole) < 2 * self.count:
            raise MiLibError(
                f"{self.name} has {len(whole)} images: too few for {self.count} a side."
            )
        pool = np.random.default_rng(self.seed).permutation(len(whole))[: 2 * self.count]
        return whole.select(pool[self.inside])


def reseeded(target: TrainClassifier, seed: int) -> TrainClassifier:
    """The same training on another random half, from another start."""
    assert isinstance(target.data, Half)
    return replace(target, data=replace(target.data, seed=seed), seed=seed)


@dataclass(frozen=True, repr=False)
class InferMembership(Job):
    """Attacks that share their work, against a target trained on a `Half` or on "members"."""

    target: TrainClassifier
    attacks: tuple[MembershipAttack, ...]
    knows_base: bool = True
    references: int = 0  # trained by the target's own recipe, on complementary halves

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(attack.name for attack in self.attacks))
        return f"{names} against {label(self.target)}, seed {self.target.seed}"

    @property
    def non_members(self) -> Data:
        data = self.target.data
        return (
            data.other if isinstance(data, Half) else replace(data, part="others", per_class=None)
        )

    def reference_models(self) -> list[TrainClassifier]:
        data, models = self.target.data, []
        for k in range(self.references):
            if not isinstance(data, Half) or data.recut or data.second:
                raise MiLibError("Reference models need a target that is trained on a first Half.")
            half = replace(data, recut=1 + k // 2, second=k % 2 == 1)
            models.append(replace(self.target, data=half, seed=1000 * (k + 1) + self.target.seed))
        return models

    def needs(self) -> list[Job]:
        return [self.target, self.accuracy, *self.reference_models()]

    @property
    def accuracy(self) -> HeldOutAccuracy:
        return HeldOutAccuracy(self.target, self.non_members)

    def case(self) -> tuple[Case, np.ndarray]:
        """What the attacks are given, and which of its candidates are members."""
        target, shape = self.target, self.target.input_shape
        sides = (
            _sample(data.load()).resized(*shape[1:]) for data in (target.data, self.non_members)
        )
        candidates, is_member = pooled(*sides)
        base = target.base() if self.knows_base else None
        case = Case(target.model(), shape, candidates, base=base)
        if models := self.reference_models():
            own, *others = (_logits_of_two_views(m, candidates) for m in (target, *models))
            trained_on = np.array([model.data.inside for model in models])  # type: ignore[attr-defined]
            case = replace(
                case, given_logits=own, references=References(np.stack(others), trained_on)
            )
        return case, is_member

    def compute(self, checkpoint: Checkpoint) -> Result:
        case, is_member = self.case()
        scores = np.stack([attack(case, is_member) for attack in self.attacks])
        arrays = {"scores": scores, "is_member": is_member, "labels": case.labels}
        return Result({name: torch.tensor(array) for name, array in arrays.items()}, {})

    def rocs(self) -> dict[str, Roc]:
        arrays = {name: tensor.numpy() for name, tensor in self.result().tensors.items()}
        return {
            self._title(attack): Roc(scores, arrays["is_member"], arrays["labels"])
            for attack, scores in zip(self.attacks, arrays["scores"], strict=True)
        }

    def _title(self, attack: MembershipAttack) -> str:
        usual = vars(type(attack)())
        changes = [
            f"{name}={value}" for name, value in vars(attack).items() if value != usual[name]
        ]
        return ", ".join([attack.name, *changes, *([] if self.knows_base else ["no base"])])

    def rows(self) -> list[dict[str, Any]]:
        rows, target = [], self.target
        for title, roc in self.rocs().items():
            row: dict[str, Any] = {"dataset": target.data.title, "target": target.name}
            row |= {"attack": title, "target_acc": self.accuracy.result().info["acc1"]}
            for name, estimate in asdict(MembershipScores.of(roc)).items():
                ends = (name, f"{name}_low", f"{name}_high")
                row |= dict(zip(ends, estimate or [np.nan] * 3, strict=True))
            row |= {"members": roc.is_member.sum(), "non_members": np.sum(~roc.is_member)}
            rows.append(row | {"seed": target.seed, "hardware": self.result().info["hardware"]})
        return rows


def _sample(images: ImageSet) -> ImageSet:
    return images.select(
        np.sort(np.random.default_rng(0).permutation(len(images))[:MEMBERSHIP_IMAGES])
    )


def _logits_of_two_views(model: TrainClassifier, images: ImageSet) -> np.ndarray:
    """The weight attack mirrors its images, so its rivals may too."""
    target = Target(model.model(), model.input_shape)
    mirrored = replace(images, images=images.images[:, :, ::-1])
    return (model_logits(target, images) + model_logits(target, mirrored)) / 2


def measure(settings: Mapping[str, Iterable[InferMembership]]) -> pd.DataFrame:
    """A row for each setting, seed and attack."""
    return pd.DataFrame(
        {"setting": setting} | row
        for setting, jobs in settings.items()
        for job in jobs
        for row in job.rows()
    )


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Means ± the deviation over seeds, or a single seed's 95% intervals."""
    formats = {"target_acc": "{:.1%}", "auc": "{:.3f}"}
    formats |= dict.fromkeys(["tpr_at_1pct_fpr", "tpr_at_01pct_fpr"], "{:.1%}")

    def cell(rows: pd.DataFrame, column: str) -> str:
        number, values = formats[column].format, rows[column]
        if values.isna().any():
            return ""
        if len(rows) > 1:
            return f"{number(values.mean())} ± {number(values.std())}"
        ends = [number(rows[c].item()) for c in (f"{column}_low", f"{column}_high") if c in rows]
        return number(values.item()) + (f" [{', '.join(ends)}]" if ends else "")

    groups = table.groupby(["setting", "attack"], sort=False)
    return pd.DataFrame({key: {c: cell(rows, c) for c in formats} for key, rows in groups}).T
