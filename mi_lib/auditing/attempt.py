"""The attack's stage of an audit: reconstructions, and the noise that they are set against."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from mi_lib.auditing import probes
from mi_lib.auditing.auxiliary import Auxiliary, choose_auxiliary
from mi_lib.auditing.judges import Answers, answers_to
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.reference import LEAST
from mi_lib.auditing.setup import Setup
from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.sources import Source
from mi_lib.errors import require_count
from mi_lib.inversion import BMI, Attack, PatchDiffusion, make_attack

DEFAULT_ATTACK = PatchDiffusion()
FOOLING_NOISE = BMI(steps=40, learning_rate=0.05)


@dataclass(frozen=True, eq=False)
class Attempt:
    attack: Attack
    auxiliary: Auxiliary
    per_class: int
    passes: int
    reconstructions: ImageSet
    noise: ImageSet  # optimised to fool the model
    answers: Answers  # the model's, to the reconstructions
    noise_answers: Answers
    probes: list[Probe]

    @property
    def at_full_strength(self) -> bool:
        """Whether it is the attack on which a verdict of no-leak-found may rest."""
        attack, default = self.attack, DEFAULT_ATTACK
        if isinstance(attack, PatchDiffusion) and attack.steps > default.steps:
            attack = replace(attack, steps=default.steps)
        return attack == default


def load_auxiliary(setup: Setup, source: Source | None = None) -> Auxiliary:
    """The attacker's images, less any of the user's: `source`, or the bundled set of their kind."""
    channels, height, width = setup.target.input_shape
    # The priors crop these, so they must not be as small as a small model's input.
    given = None if source is None else load(source, folder_size=(max(48, height), max(48, width)))
    return choose_auxiliary(given, channels, setup.reference, setup.kind)


@torch.inference_mode(False)
@torch.enable_grad()
def run_attack(
    setup: Setup,
    auxiliary: Auxiliary,
    attack: str | Attack | None = None,
    per_class: int | None = None,
) -> Attempt:
    """The attack sees the model and `auxiliary`, and none of the user's images."""
    attack, aux = make_attack(attack or DEFAULT_ATTACK), auxiliary.images
    if per_class is None:
        per_class = int(np.clip(300 // len(setup.classes), 8, 50))
    require_count("per_class", per_class, LEAST)

    def draw(method: Attack) -> tuple[ImageSet, int]:
        drawn = method(
            setup.target, aux, per_class=per_class, classes=setup.classes, seed=setup.seed
        )
        return ImageSet("", drawn.images, drawn.labels, setup.class_names), drawn.passes

    reconstructions, passes = draw(attack)
    # Pixel noise is no leak, so an attack that makes it is its own control.
    noise = reconstructions if type(attack) is BMI else draw(FOOLING_NOISE)[0]
    answers, noise_answers = (
        answers_to(setup.exact, images) for images in (reconstructions, noise)
    )
    checks = [
        probes.gradients(setup.exact, aux),
        probes.randomness(setup.exact, aux),
        probes.statistics(setup.target),
        probes.convergence(answers.accuracy),
    ]
    return Attempt(
        attack, auxiliary, per_class, passes, reconstructions, noise, answers, noise_answers, checks
    )
