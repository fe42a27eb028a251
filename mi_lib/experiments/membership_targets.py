"""Each profile's targets for membership inference. The first is the fine-tuned one."""

from dataclasses import dataclass, field, replace

from mi_lib.experiments.membership import Half
from mi_lib.experiments.profiles.common import TOY_AUX, TOY_PRIVATE, classifier
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.models.defences import TrainPrivately
from mi_lib.models.lora import TrainLoRA

VIT = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
ADAMW = Schedule(
    epochs=5, optimiser="adamw", learning_rate=3e-4, batch_size=32, weight_decay=0.01,
    smallest_crop=0.35,
)  # fmt: skip


@dataclass(frozen=True)
class MembershipTargets:
    fine_tuned: TrainClassifier
    others: dict[str, TrainClassifier]  # measured with as many seeds
    variants: dict[str, TrainClassifier] = field(default_factory=dict)  # with one
    seeds: int = 1

    @property
    def frozen(self) -> TrainClassifier:
        """A head alone learns slowly, so it gets a higher rate."""
        return _at_rate(replace(self.fine_tuned, frozen=True), 3e-3)

    def private(self, epsilon: float) -> TrainPrivately:
        """DP-SGD on the head, since a thousand images cannot pay for noise on every weight."""
        schedule = Schedule(epochs=5, learning_rate=0.07, batch_size=100, weight_decay=0)
        return TrainPrivately(**vars(replace(self.frozen, schedule=schedule)), epsilon=epsilon)


def _at_rate(target: TrainClassifier, rate: float) -> TrainClassifier:
    return replace(target, schedule=replace(target.schedule, learning_rate=rate))


def _toy(count: int, width: float, epochs: int) -> MembershipTargets:
    """Offline: the base has learned the bundled photographs' five other classes."""
    base = classifier(TOY_AUX, "resnet18", width, epochs, learning_rate=0.05)
    data = Half(**vars(TOY_PRIVATE), count=count)
    schedule = replace(ADAMW, epochs=epochs, learning_rate=1e-3, smallest_crop=0.7)
    fine_tuned = replace(base, data=data, schedule=schedule, pretraining=base)
    return MembershipTargets(fine_tuned, {"from scratch": replace(fine_tuned, pretraining=None)})


def _pretrained(size: int) -> MembershipTargets:
    resnet = TrainClassifier(
        data=Half("flowers"), architecture="timm/resnet18.tv_in1k", schedule=ADAMW, size=size
    )
    clothing, small = replace(resnet, data=Half("clothing", count=600)), size * 2 // 3
    lora = _at_rate(replace(clothing, architecture=VIT, size=small // 16 * 16), 2e-3)
    mobilenet = replace(clothing, architecture="timm/mobilenetv3_small_100.lamb_in1k")
    scratch = classifier(Half("cifar10"), "resnet18", 0.25, 15)
    others = {
        "ViT-tiny": _at_rate(replace(resnet, architecture=VIT), 1e-4),
        "from scratch": replace(scratch, schedule=Schedule(epochs=15, crop_and_flip=True)),
    }
    variants = {
        "MobileNetV3 (depthwise)": _at_rate(mobilenet, 1e-3),
        "ViT-tiny, merged LoRA": TrainLoRA(**vars(lora)),
    }
    return MembershipTargets(resnet, others, variants, seeds=3)


TARGETS = {
    "smoke": _toy(40, 0.125, 1),
    "quick": _toy(500, 0.25, 5),
    "standard": _pretrained(96),
    "paper": _pretrained(224),
}
