"""The attack's stage of an audit: reconstructions, and the noise that they are set against."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from mi_lib.auditing import probes
from mi_lib.auditing.answers import Answers, answers_to
from mi_lib.auditing.auxiliary import Auxiliary, choose_auxiliary
from mi_lib.auditing.preprocessing.normalisation import Shape
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.reference import LEAST
from mi_lib.auditing.setup import Setup
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.sources import Source
from mi_lib.errors import require_count
from mi_lib.inversion import BMI, Attack, PatchDiffusion, make_attack
from mi_lib.store import Result

DEFAULT_ATTACK = PatchDiffusion()
NOISE_PIXELS = 64**2  # past it, fewer images of noise are drawn, and fewer at a time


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
    shape = setup.target.input_shape
    return choose_auxiliary(read_auxiliary(source, shape), shape[0], setup.reference, setup.kind)


def read_auxiliary(source: Source | None, shape: Shape) -> ImageSet | None:
    """The priors crop these, so they must not be as small as a small model's input."""
    size = max(48, shape[1]), max(48, shape[2])
    return None if source is None else load(source, folder_size=size)


def images_a_class(per_class: int | None, classes: int, shape: Shape) -> tuple[int, int]:
    """How many reconstructions, and how many images of noise."""
    per_class = int(np.clip(300 // classes, 8, 50)) if per_class is None else per_class
    require_count("per_class", per_class, LEAST)
    noisy = per_class * NOISE_PIXELS // (shape[1] * shape[2])
    return per_class, int(np.clip(noisy, LEAST, per_class))


def fooling_noise(shape: Shape) -> BMI:
    batch_size = np.clip(BMI.batch_size * NOISE_PIXELS // (shape[1] * shape[2]), 2, BMI.batch_size)
    return BMI(steps=40, learning_rate=0.05, batch_size=int(batch_size))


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
    per_class, noisy = images_a_class(per_class, len(setup.classes), setup.target.input_shape)

    def draw(method: Attack, count: int) -> tuple[ImageSet, int]:
        def compute(checkpoint: Checkpoint) -> Result:
            drawn = method(
                setup.target, aux, per_class=count, classes=setup.classes, seed=setup.seed,
                checkpoint=checkpoint,
            )  # fmt: skip
            arrays = {"images": torch.tensor(drawn.images), "labels": torch.tensor(drawn.labels)}
            return Result(arrays, {"passes": drawn.passes})

        inputs = setup.identity, method, aux, count, setup.classes, setup.seed
        arrays, info = setup.unfinished.stage("drawn", inputs, compute)
        images, labels = arrays["images"].numpy(), arrays["labels"].numpy()
        return ImageSet("", images, labels, setup.class_names), info["passes"]

    reconstructions, passes = draw(attack, per_class)
    # Pixel noise is no leak, so an attack that makes it is its own control.
    fooling = fooling_noise(setup.target.input_shape)
    noise = reconstructions if type(attack) is BMI else draw(fooling, noisy)[0]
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
