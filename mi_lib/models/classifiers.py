"""Classifiers in their CIFAR forms: a 3×3 stem, no early pooling, and a width setting."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from mi_lib.errors import choose

NORMS: dict[str, Callable[[int], nn.Module]] = {
    "batch": nn.BatchNorm2d,
    "group": lambda channels: nn.GroupNorm(4, channels),
    "none": lambda channels: nn.Identity(),
}


@dataclass(frozen=True)
class Layers:
    """Makes layers at one width and with one kind of normalisation."""

    width: float
    norm: str

    def scaled(self, channels: int) -> int:
        return max(8, 8 * round(channels * self.width / 8))

    def conv(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1
    ) -> nn.Sequential:
        bias = self.norm == "none"
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
        return nn.Sequential(conv, choose(NORMS, self.norm, "norm")(outputs))

    def conv_relu(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1
    ) -> nn.Sequential:
        return self.conv(inputs, outputs, kernel, stride, groups).append(nn.ReLU(inplace=True))

    def residual(
        self, branch: list[nn.Module], inputs: int, outputs: int, stride: int
    ) -> nn.Module:
        same = stride == 1 and inputs == outputs
        shortcut = nn.Identity() if same else self.conv(inputs, outputs, 1, stride)
        return nn.Sequential(Sum(nn.Sequential(*branch), shortcut), nn.ReLU(inplace=True))

    def basic_block(self, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        branch: list[nn.Module] = [self.conv_relu(inputs, outputs, 3, stride)]
        return self.residual([*branch, self.conv(outputs, outputs)], inputs, outputs, stride)


class Sum(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class Tree(nn.Module):
    """DLA's hierarchical aggregation (Yu et al., 2018): a root joins what its subtrees made."""

    def __init__(self, make: Layers, inputs: int, outputs: int, depth: int, stride: int) -> None:
        super().__init__()
        self.nodes = nn.ModuleList()
        for level in range(depth - 1, 0, -1):
            self.nodes.append(Tree(make, inputs, outputs, level, stride))
            inputs, stride = outputs, 1
        self.nodes.append(make.basic_block(inputs, outputs, stride))
        self.nodes.append(make.basic_block(outputs, outputs))
        self.root = make.conv_relu(len(self.nodes) * outputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        made = [x := node(x) for node in self.nodes]
        return self.root(torch.cat(made, dim=1))


Body = tuple[list[nn.Module], int]  # the layers, and how many features they end with


def resnet18(make: Layers, channels: int) -> Body:
    inputs = make.scaled(64)
    layers: list[nn.Module] = [make.conv_relu(channels, inputs)]
    for full, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        outputs = make.scaled(full)
        layers += [make.basic_block(inputs, outputs, stride), make.basic_block(outputs, outputs)]
        inputs = outputs
    return layers, inputs


def dla(make: Layers, channels: int) -> Body:
    layers: list[nn.Module] = []
    for outputs in map(make.scaled, (16, 16, 32)):
        layers.append(make.conv_relu(channels, outputs))
        channels = outputs
    for full, depth, stride in [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 1, 2)]:
        layers.append(Tree(make, channels, make.scaled(full), depth, stride))
        channels = make.scaled(full)
    return layers, channels


def vgg(depths: tuple[int, ...], make: Layers, channels: int) -> Body:
    layers: list[nn.Module] = []
    for depth, outputs in zip(depths, map(make.scaled, (64, 128, 256, 512, 512)), strict=True):
        for _ in range(depth):
            layers.append(make.conv_relu(channels, outputs))
            channels = outputs
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return layers, channels


def resnext29(make: Layers, channels: int) -> Body:
    """32×4d at full width; a narrower one has fewer groups of the same size."""
    inputs, groups = make.scaled(64), make.scaled(128) // 4
    layers: list[nn.Module] = [make.conv_relu(channels, inputs, 1)]
    for stage in range(3):
        inner = 4 * groups * 2**stage
        for stride in (2 if stage else 1, 1, 1):
            branch: list[nn.Module] = [
                make.conv_relu(inputs, inner, 1),
                make.conv_relu(inner, inner, 3, stride, groups),
                make.conv(inner, 2 * inner, 1),
            ]
            layers.append(make.residual(branch, inputs, 2 * inner, stride))
            inputs = 2 * inner
    return layers, inputs


def mobilenet_v2(make: Layers, channels: int) -> Body:
    inputs = make.scaled(32)
    layers: list[nn.Module] = [make.conv_relu(channels, inputs)]
    stages = [(16, 1, 1), (24, 2, 1), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for full, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            inner, outputs = inputs * (1 if full == 16 else 6), make.scaled(full)
            block = nn.Sequential(
                make.conv_relu(inputs, inner, 1),
                make.conv_relu(inner, inner, 3, stride, groups=inner),
                make.conv(inner, outputs, 1),
            )
            layers.append(Sum(block, nn.Identity()) if (stride, inputs) == (1, outputs) else block)
            inputs = outputs
    return [*layers, make.conv_relu(inputs, make.scaled(1280), 1)], make.scaled(1280)


def lenet(make: Layers, channels: int) -> Body:
    """Two 5×5 convolutions and a dense layer: the small network that tutorials train."""
    first, second, dense = map(make.scaled, (32, 64, 256))
    layers: list[nn.Module] = [make.conv_relu(channels, first, 5), nn.MaxPool2d(2)]
    layers += [make.conv_relu(first, second, 5), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(8)]
    layers += [nn.Flatten(), nn.Linear(64 * second, dense), nn.ReLU()]
    return [*layers, nn.Unflatten(1, (dense, 1, 1))], dense


ARCHITECTURES: dict[str, Callable[[Layers, int], Body]] = {
    "resnet18": resnet18,
    "dla": dla,
    "vgg11": partial(vgg, (1, 1, 2, 2, 2)),
    "vgg19": partial(vgg, (2, 2, 4, 4, 4)),
    "resnext29": resnext29,
    "mobilenetv2": mobilenet_v2,
    "lenet": lenet,
}


class Classifier(nn.Module):
    """Images in [-1, 1] (mean 0.5, std 0.5) → `features` → `head` → logits."""

    def __init__(self, layers: list[nn.Module], features: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(features, classes)

    def train(self, mode: bool = True) -> Classifier:
        """Frozen features keep their BatchNorm statistics too."""
        super().train(mode)
        self.features.train(mode and any(p.requires_grad for p in self.features.parameters()))
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def build_classifier(
    architecture: str, *, channels: int, classes: int, width: float = 1.0, norm: str = "batch"
) -> Classifier:
    """An untrained classifier. `width` scales every layer; 1 is the published size."""
    body = choose(ARCHITECTURES, architecture, "architecture")
    return Classifier(*body(Layers(width, norm), channels), classes)
