"""Does bf16 change what an attack finds? Patch diffusion on pretrained networks, in both formats.

    python benchmarks/precision.py [MODEL ...]

Both runs share a seed, and a ResNet-50 that the attack never sees judges their images. The
target is made to take bf16, and `chosen` says whether it would have. The prior's format is the
same in both.
"""

import sys
from unittest import mock

import numpy as np
import timm
import torch
from common import FOLDER, report
from scipy.special import log_softmax
from scipy.stats import sem

from mi_lib import plots
from mi_lib.datasets import ImageSet, bundled_auxiliary
from mi_lib.datasets.tensors import to_tensor
from mi_lib.inversion import PatchDiffusion, Target
from mi_lib.inversion.agreement import PlainAnswers
from mi_lib.inversion.batches import model_logits

MODELS = ("resnet18.tv_in1k", "mobilenetv3_small_100.lamb_in1k")
JUDGE, SHAPE = "resnet50.a1_in1k", (3, 224, 224)
CLASSES = range(0, 1000, 25)  # an image of each


def pretrained(name: str, precision: str) -> Target:
    model = timm.create_model(name, pretrained=True)
    mean, std = (model.pretrained_cfg[key] for key in ("mean", "std"))
    return Target(model, SHAPE, mean, std, precision=precision)


def gradient(target: Target, images: np.ndarray) -> torch.Tensor:
    x = to_tensor(images, target.device).requires_grad_()
    return torch.autograd.grad(target(x).log_softmax(dim=1)[:, 0].sum(), x)[0]


def compare(name: str, judge: Target) -> dict:
    aux = bundled_auxiliary(3).load()
    with mock.patch.object(PlainAnswers, "are_matched_by", return_value=True):
        targets = {precision: pretrained(name, precision) for precision in ("fp32", "bf16")}
    row = {"model": name, "chosen": "bf16" in pretrained(name, "bf16").speedups}
    log_p, sheets = {}, {}
    for precision, target in targets.items():
        found = PatchDiffusion()(target, aux, per_class=1, classes=CLASSES)
        logits = model_logits(judge, ImageSet(name, found.images, found.labels))
        own = np.take_along_axis(logits, found.labels[:, None], axis=1)
        log_p[precision] = log_softmax(logits, axis=1)[np.arange(len(own)), found.labels]
        ranks = (logits > own).sum(axis=1)
        row |= {f"{precision} acc{k}": np.mean(ranks < k) for k in (1, 5)}
        sheets[precision] = found.images[::4]
    plots.image_rows(sheets, name).savefig(FOLDER / f"precision_{name}.png", dpi=150)
    exact, rounded = (gradient(target, sheets["fp32"][:4]) for target in targets.values())
    change = log_p["bf16"] - log_p["fp32"]
    return row | {
        "log p change": change.mean(),
        "± 95%": 2 * sem(change),
        "gradient error": float((rounded - exact).norm() / exact.norm()),
    }


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    judge = pretrained(JUDGE, "fp32")
    report([compare(name, judge) for name in sys.argv[1:] or MODELS], "precision")
