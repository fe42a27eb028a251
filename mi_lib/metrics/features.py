"""Feature networks: Inception-v3, any frozen timm network, or the evaluator's last hidden layer."""

import copy
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import to_uint8
from mi_lib.datasets.tensors import to_tensor
from mi_lib.hardware import autocast, default_device, has_native_bf16
from mi_lib.models import Classifier
from mi_lib.models.hub import pretrained_network
from mi_lib.models.pretrained import Backbone

INCEPTION = "inception_v3.tv_in1k"


@torch.no_grad()
def _map_batches(
    network: Callable[[Tensor], Tensor],
    images: np.ndarray,
    width: int,
    batch_size: int,
    checkpoint: Checkpoint,
) -> Tensor:
    outputs, device = torch.zeros(len(images), width), default_device()
    for batch in checkpoint.steps(-(-len(images) // batch_size), "features", outputs):
        rows = slice(batch * batch_size, (batch + 1) * batch_size)
        outputs[rows] = network(to_tensor(images[rows], device))
    return outputs


def classifier_outputs(model: Classifier, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logits and the last hidden layer for uint8 N×H×W×C images of the model's size."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    body = model.features.to(default_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    features = _map_batches(body, to_uint8(images), model.head.in_features, 100, Checkpoint())
    return model.head.cpu()(features).numpy(), features.numpy()


@lru_cache(maxsize=2)
def load_backbone(name: str, side: int) -> Backbone:
    return Backbone(name, (side, side)).eval().requires_grad_(False)


def backbone_features(
    backbone: Backbone, side: int, images: np.ndarray, checkpoint: Checkpoint | None = None
) -> np.ndarray:
    """The features of uint8 N×H×W×C images of any size, shown at `side` pixels."""
    device = default_device()
    backbone.to(device)

    def features(batch: Tensor) -> Tensor:
        shown = F.interpolate(batch, (side, side), mode="bilinear", antialias=True)
        with autocast(device):
            return backbone(shown).float()

    batch_size, loop = 16 if device.type == "cpu" else 200, checkpoint or Checkpoint()
    return _map_batches(features, to_uint8(images), backbone.width, batch_size, loop).numpy()


def inception_input(batch: Tensor) -> Tensor:
    """[-1, 1] images at 299×299, resized as the original FID code does, without antialiasing."""
    resized = F.interpolate(batch, (299, 299), mode="bilinear", align_corners=False)
    return resized.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


@cache
def load_inception() -> nn.Module:
    import timm

    network = pretrained_network(INCEPTION, num_classes=0)
    for block in network.modules():
        if isinstance(block, timm.layers.ConvNormAct):
            block.conv, block.bn = fuse_conv_bn_eval(block.conv, block.bn), block.bn.act
    return network.to(memory_format=torch.channels_last)


def inception_features(images: np.ndarray, checkpoint: Checkpoint | None = None) -> np.ndarray:
    """N × 2,048 pooled features of uint8 N×H×W×C images."""
    images, device = to_uint8(images), default_device()
    layers = list(load_inception().to(device).children())
    # Edge filters on an enlarged image subtract nearly equal numbers, so the stem stays in fp32.
    dtype = torch.bfloat16 if has_native_bf16(device) else torch.float32
    stem, body = nn.Sequential(*layers[:3]), copy.deepcopy(nn.Sequential(*layers[3:])).to(dtype)
    batch_size = 4 if device.type == "cpu" else 100  # a CPU is fastest within its cache
    return _map_batches(
        lambda batch: body(stem(inception_input(batch)).to(dtype)),
        images, 2048, batch_size, checkpoint or Checkpoint(),
    ).numpy()  # fmt: skip
