"""Time `mi-lib audit` on models that plain PyTorch trains, and audit untrained networks.

python benchmarks/audit.py FOLDER [photographs digits colour hundred untrained]

FOLDER keeps the data, checkpoints and reports. Each timed run starts with an empty store, so it
trains its own prior.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from meters import peak_gigabytes, timed
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import transforms
from torchvision.datasets import ImageFolder

import mi_lib
from mi_lib.datasets import load, locate
from mi_lib.hardware import autocast, describe_hardware


def digits():
    first = nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    head = nn.Linear(512, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10), nn.LogSoftmax(1)
    return nn.Sequential(*first, *second, *head)


def colour(classes=10, stride=2):
    layers = []
    for sizes in [(3, 16, 3, stride), (16, 32, 3, 1), (32, 64, 3, 1), (64, 128, 3, 1)]:
        layers += [nn.Conv2d(*sizes, 1), nn.BatchNorm2d(sizes[1]), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))


def hundred():
    return colour(classes=100, stride=1)


def splits(name):
    if name != "cifar100":
        return load(name), load(name, "test")
    load("cifar100-20k")  # by path it comes whole, with the 13 classes that its name drops
    whole = load(locate("cifar100") or locate("cifar100-20k"))
    return whole.first_per_class(160), whole.first_per_class(40, skip=160)


# The model, its data, side, mean, std and epochs.
CASES = {
    "digits": (digits, "mnist", 28, 0.1307, 0.3081, 1),
    "colour": (colour, "cifar10", 64, 0.5, 0.25, 2),
    "hundred": (hundred, "cifar100", 32, 0.5, 0.25, 6),
}


def train(model, data, mean, std, epochs):
    batches, optimiser = len(data) // 64, torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=epochs * batches)
    for _ in range(epochs):
        for rows in np.array_split(torch.randperm(len(data)).numpy(), batches):
            x = (torch.tensor(data.images[rows]).permute(0, 3, 1, 2) / 255 - mean) / std
            optimiser.zero_grad()
            F.cross_entropy(model(x), torch.tensor(data.labels[rows])).backward()
            optimiser.step()
            schedule.step()
    return model.state_dict()


def timed_audit(name, folder):
    make, data, side, mean, std, epochs = CASES[name]
    training, test = splits(data)
    if not (folder / "weights.pt").exists():
        training.save(folder / "train.npz")
        test.save(folder / "test.npz")
        torch.manual_seed(0)
        weights = train(make(), training.resized(side, side), mean, std, epochs)
        torch.save({"model": weights}, folder / "weights.pt")
    shape = f"{training.input_shape[0]},{side},{side}"
    options = f"--weights weights.pt --input-shape {shape} --mean {mean} --std {std} --out report"
    options += " --train train.npz --test test.npz --base none"
    run_command(folder, "--model", f"{__file__}:{name}", *options.split())


def run_command(folder, *options):
    command = [Path(sys.executable).with_name("mi-lib"), "audit", *options]
    with tempfile.TemporaryDirectory() as store:
        empty = os.environ | {"MI_LIB_CACHE": store}
        _, seconds = timed(subprocess.run, command, cwd=folder, env=empty, check=True)
    cost = f"{seconds:.0f} s and {peak_gigabytes():.1f} GB"
    print(f"{folder.name}: {cost} on {describe_hardware()}", flush=True)


def fine_tune(folder):
    """As users do it: folders of JPEG files, a pretrained ResNet-18, and ImageNet's transform."""
    for split, images in zip(("train", "test"), splits("clothing"), strict=True):
        for row, (pixels, label) in enumerate(zip(images.images, images.labels, strict=True)):
            path = folder / split / images.class_names[label] / f"{row}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, quality=92)
    steps = transforms.Resize(256), transforms.RandomCrop(224), transforms.RandomHorizontalFlip()
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = transforms.Compose([*steps, transforms.ToTensor(), normalise])
    torch.manual_seed(0)
    model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=10)
    model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    loader = torch.utils.data.DataLoader(ImageFolder(folder / "train", transform), 32, shuffle=True)
    for _ in range(2):
        for x, y in loader:
            optimiser.zero_grad()
            with autocast(x.device):
                loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimiser.step()
    torch.save(model.state_dict(), folder / "weights.pt")


def photographs(folder):
    """Nothing is stated: the audit finds the preprocessing, and the base in timm's config."""
    if not (folder / "weights.pt").exists():
        fine_tune(folder)
    options = "--model timm:create_model --model-arg model_name=resnet18.tv_in1k"
    options += " --model-arg num_classes=10 --weights weights.pt --input-shape 3,224,224"
    run_command(folder, *options.split(), "--train", "train", "--test", "test", "--out", "report")


def untrained():
    _, data, side, mean, std, _ = CASES["digits"]
    for seed in range(10):
        torch.manual_seed(seed)
        report = mi_lib.audit(
            digits(), (1, side, side), mean, std, train=data, test=data, seed=seed
        )
        accuracy, p = report.summary["accuracy"]["train"]["value"], report.summary["shuffle_p"]
        print(f"untrained, seed {seed}: {report.verdict}; accuracy {accuracy:.1%}, p = {p:.2f}")


if __name__ == "__main__":
    for case in sys.argv[2:] or [*CASES, "photographs", "untrained"]:
        if case == "untrained":
            untrained()
        elif case == "photographs":
            photographs(Path(sys.argv[1], case))
        else:
            timed_audit(case, Path(sys.argv[1], case))
