"""Hashes that say which weights and which images an audit was of."""

import hashlib

import torch

from mi_lib.auditing.preprocessing.split import Split
from mi_lib.membership.base import Weights

LENGTH = 24  # hexadecimal digits of SHA-256


def weights_hash(weights: Weights) -> str:
    """Of the values in the model's own order, so the file's format and prefixes do not count."""
    digest = hashlib.sha256()
    for tensor in weights.values():
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            digest.update(tensor.detach().float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:LENGTH]


def images_hash(split: Split) -> str:
    """Of each file's bytes and class, in any order; or of the arrays, if there are no files."""
    if not split.files:
        return split.images.fingerprint
    names = split.images.class_names
    digests = sorted(
        hashlib.sha256(file.read_bytes() + ascii(names[label]).encode()).digest()
        for file, label in zip(split.files, split.images.labels, strict=True)
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:LENGTH]
