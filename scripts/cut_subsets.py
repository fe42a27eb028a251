"""Cut the bundled `mnist-12k`, `cifar10-2k` and `orl-faces-small` from the full sets."""

from mi_lib.datasets import load
from mi_lib.datasets.catalog import BUNDLED

PER_CLASS = {
    ("mnist", "mnist-12k"): {"train": 1000, "test": 200},
    ("cifar10", "cifar10-2k"): {"train": 150, "test": 50},
}

if __name__ == "__main__":
    for (whole, subset), counts in PER_CLASS.items():
        for split, count in counts.items():
            load(whole, split).first_per_class(count).save(BUNDLED / subset / f"{split}.npz")
    for split in ("train", "test"):
        load("orl-faces", split).resized(48, 40).save(BUNDLED / "orl-faces-small" / f"{split}.npz")
