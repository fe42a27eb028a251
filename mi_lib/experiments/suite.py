"""`Suite`: all the inversion experiments of one profile."""

from dataclasses import dataclass, replace

from mi_lib.datasets import Data
from mi_lib.experiments.rows import Row
from mi_lib.experiments.study import Study
from mi_lib.inversion import Attack
from mi_lib.models import Schedule, TrainClassifier


@dataclass(frozen=True, kw_only=True)
class Suite:
    handwriting: dict[str, Study]  # Tables I and II: "digits", and "letters" if there is EMNIST
    photos: Study  # Tables III and IV
    architectures: tuple[TrainClassifier, ...]  # Table V's other targets
    undefended: Study  # each defence changes this study's target
    private_schedule: Schedule  # of DP-SGD

    curve_steps: tuple[int, ...]  # the budgets at which Patch-MI's progress is measured
    every_class: bool = True  # or Patch-MI attacks only a study's few classes, in every table

    # What Table I adds to the paper's rows, on digits.
    seeds: int = 1
    variations: bool = False  # baselines with more help, and a long run of our variant
    other_aux: Data | None = None
    wide_target: TrainClassifier | None = None

    def row(self, study: Study, attack: str | Attack) -> Row:
        """An attack's headline row."""
        sparing = attack == "patch-mi" and not self.every_class
        return Row(study.on_few_classes() if sparing else study, attack)

    def seeded(self, seed: int) -> Suite:
        return replace(
            self,
            handwriting={name: study.seeded(seed) for name, study in self.handwriting.items()},
            photos=self.photos.seeded(seed),
            undefended=self.undefended.seeded(seed),
        )
