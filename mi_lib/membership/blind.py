"""The control: membership guessed from the images alone. If it works, the two sets differ."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.hardware import autocast
from mi_lib.membership.attack import MembershipAttack, class_centred
from mi_lib.membership.calibration import Evidence
from mi_lib.membership.case import Case
from mi_lib.membership.layers import Layer, layer_inputs
from mi_lib.progress import progress


@dataclass(frozen=True, kw_only=True)
class BlindControl(MembershipAttack):
    """By colour, sharpness and layout, and by the features of the base, which saw no member."""

    name = "blind"
    knows = "The images and some known members. It never sees the trained weights."

    def evidence(self, case: Case) -> list[Evidence]:
        layer, parts = _end_of_base(case), []
        for rows in progress(case.batches(), "membership: blind control"):
            images, _ = case.batch(rows)
            parts.append(
                [_statistics(images), F.interpolate(images, 8, mode="bilinear", antialias=True)]
            )
            if layer:
                with autocast(images.device):
                    parts[-1].append(layer_inputs(case.target(0), layer, images))
        order = np.argsort(np.concatenate(case.batches()))
        statistics, *wide = (
            class_centred(torch.cat(each).flatten(1).cpu().numpy()[order], case.labels)
            for each in zip(*parts, strict=True)
        )
        return [Evidence(statistics, 10), *(Evidence(np.arcsinh(each), 300) for each in wide)]


def _end_of_base(case: Case) -> Layer | None:
    """The first layer that is not the base's, or else the last: only public ones feed it."""
    layers = [] if case.base is None else case.layers(0)
    last = layers[-1] if layers else None
    return next((layer for layer in layers if not case.is_public(layer)), last)


def _statistics(images: Tensor) -> Tensor:
    """What another camera, resize or compression changes."""
    pixels, columns = images.flatten(2), []
    columns += [pixels.mean(dim=2), pixels.std(dim=2), pixels.amin(dim=2), pixels.amax(dim=2)]
    grey = images.mean(dim=1, keepdim=True)
    columns += [(images - grey).abs().mean(dim=(2, 3))]
    for axis in (2, 3):
        for order in (1, 2, 4):
            steps = grey.diff(order, dim=axis).abs().flatten(1)
            columns += [(torch.stack([steps.mean(1), steps.sqrt().mean(1)], dim=1) + 1e-3).log()]
    return torch.cat(columns, dim=1)
