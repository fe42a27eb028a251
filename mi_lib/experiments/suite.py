"""`Suite`: all the inversion experiments of one profile."""

from dataclasses import dataclass, replace

from mi_lib.datasets import Data
from mi_lib.experiments.study import Study
from mi_lib.models import Schedule, TrainClassifier


@dataclass(frozen=True, kw_only=True)
class Suite:
    handwriting: dict[str, Study]  # Tables I and II: "digits", and "letters" if there is EMNIST
    photos: Study  # Tables III and IV
    architectures: tuple[TrainClassifier, ...]  # Table V's other targets
    undefended: Study  # each defence changes this study's target
    private_schedule: Schedule  # of DP-SGD

    # What Table I adds to the paper's rows, on digits.
    seeds: int = 1
    variations: bool = False  # baselines with the transform, eq. 15 alone, and a long Patch-MI
    other_aux: Data | None = None
    wide_target: TrainClassifier | None = None

    def seeded(self, seed: int) -> "Suite":
        return replace(
            self,
            handwriting={name: study.seeded(seed) for name, study in self.handwriting.items()},
            photos=self.photos.seeded(seed),
            undefended=self.undefended.seeded(seed),
        )
