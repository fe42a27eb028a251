"""InstaHide's encoder: the paper's Gaussian model, and the scheme used on real images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats, Integers, blocks
from mi_lib.instahide.augmentation import Augmentation

LARGEST_WEIGHT = 0.65
LEAST_PRIVATE_WEIGHT = 0.3
MAX_MIXED = 12

# (mean, std) of [0, 1] pixels, for the private and then the public images. "standardised" has
# the CIFAR and ImageNet statistics that the InstaHide authors' training code uses.
NORMALISATIONS = {
    "symmetric": (((0.5,), (0.5,)), ((0.5,), (0.5,))),
    "standardised": (
        ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
        ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ),
}


@dataclass(frozen=True)
class GaussianInstance:
    """An attacker sees `encodings` and `public`. The rest is the truth, kept for scoring."""

    encodings: Floats  # m×d
    public: Floats  # n_pub×d
    private: Floats  # n×d
    pairs: Integers  # m×2, rows of `private`
    supports: Integers  # m×k_pub, rows of `public`, sorted


@dataclass(frozen=True)
class ImageInstance:
    """An attacker sees `encodings` and `labels`. The rest is the truth, kept for scoring."""

    encodings: Floats  # m×H×W×C
    labels: Floats  # m×classes
    private: NDArray[np.uint8]  # n×H×W×C
    pairs: Integers  # m×k_private, rows of `private`
    weights: Floats  # m×k, the private weights first
    normalisation: str
    augmentation: Augmentation
    poses: Integers  # m×k_private, indices into `augmentation.poses`

    def to_pixels(self, images: Floats) -> Floats:
        """Map N×H×W×C images from the encodings' scale to [0, 1]."""
        mean, std = _per_channel(NORMALISATIONS[self.normalisation][0], images.shape[-1])
        return np.clip(images * std + mean, 0, 1)


def random_pairs(n: int, m: int, rng: np.random.Generator) -> Integers:
    """m uniform pairs of distinct indices below n."""
    first = rng.integers(n, size=m)
    return np.column_stack([first, (first + rng.integers(1, n, size=m)) % n])


def public_sums(public: Floats, supports: Integers) -> Floats:
    """u_i, the sum of the public vectors in encoding i."""
    sums = np.zeros((len(supports), public.shape[1]))
    for column in supports.T:
        sums += public[column]
    return sums


def encode_gaussian(
    *, n: int, m: int, d: int, k_pub: int = 0, n_pub: int = 0, seed: int = 0
) -> GaussianInstance:
    """Draw m encodings ±(x_a + x_b + u) / sqrt(k) of n private and n_pub public N(0, I_d) vectors.

    u sums k_pub public vectors, k = k_pub + 2, and every value gets its own random sign.
    """
    if n < 2 or m < 1 or d < 1 or not 0 <= k_pub <= n_pub:
        raise MiLibError(
            "the Gaussian model needs n >= 2, m >= 1, d >= 1 and 0 <= k_pub <= n_pub; "
            f"got {n=}, {m=}, {d=}, {k_pub=}, {n_pub=}"
        )
    rng = np.random.default_rng(seed)
    private, public = rng.standard_normal((n, d)), rng.standard_normal((n_pub, d))
    pairs = random_pairs(n, m, rng)
    supports = np.sort([rng.choice(n_pub, k_pub, replace=False) for _ in range(m)])
    encodings = np.empty((m, d))
    for block in blocks(m, d):
        mixed = private[pairs[block]].sum(axis=1) + public_sums(public, supports[block])
        encodings[block] = _flip_signs(mixed / np.sqrt(k_pub + 2), rng)
    return GaussianInstance(encodings, public, private, pairs, supports)


def mixing_weights(m: int, k: int, rng: np.random.Generator) -> Floats:
    """m rows of k weights that sum to 1, redrawn until they meet the scheme's two bounds."""
    weights = np.empty((0, k))
    while len(weights) < m:
        drawn = np.abs(rng.standard_normal((m, k)))
        drawn /= drawn.sum(axis=1, keepdims=True)
        bounded = drawn.max(axis=1) <= LARGEST_WEIGHT
        bounded &= drawn[:, :2].sum(axis=1) >= LEAST_PRIVATE_WEIGHT
        weights = np.concatenate([weights, drawn[bounded]])
    return weights[:m]


def encode_images(
    private: NDArray[np.uint8],
    classes: Integers,
    public: NDArray[np.uint8],
    *,
    epochs: int,
    k: int = 6,
    k_private: int = 2,
    mirror: bool = False,
    crop_padding: int = 0,
    normalisation: str = "symmetric",
    seed: int = 0,
) -> ImageInstance:
    """Encode every private image once an epoch, in a mix of k images, k_private of them private.

    Images are uint8 N×H×W×C. Partners come from permutations, so each image is in exactly
    k_private × epochs slots and may meet itself. The rows are shuffled.

    With `mirror` or `crop_padding`, each private image takes one random pose an epoch, which all
    of that epoch's mixes share. InstaHide's training code defaults to k_private = (k + 1) // 2,
    mirroring, a padding of 4 and the "standardised" normalisation.
    """
    _check_encoder_input(private, classes, public, epochs, k, k_private, normalisation)
    if not 0 <= crop_padding < min(private.shape[1:3]):
        raise MiLibError(f"crop_padding must be from 0 to under the images' side: {crop_padding}")
    augmentation = Augmentation(mirror, crop_padding)
    rng = np.random.default_rng(seed)
    n, m = len(private), len(private) * epochs
    partners = [
        np.concatenate([rng.permutation(n) for _ in range(epochs)]) for _ in range(k_private - 1)
    ]
    order = rng.permutation(m)
    pairs = np.column_stack([np.tile(np.arange(n), epochs), *partners])[order]
    supports = np.array([rng.choice(len(public), k - k_private, replace=False) for _ in range(m)])
    weights = mixing_weights(m, k, rng).astype(np.float32)
    poses = rng.integers(len(augmentation.poses), size=(epochs, n))[order[:, None] // n, pairs]

    canvases = augmentation.padded(private.transpose(0, 3, 1, 2), black=0)
    private_statistics, public_statistics = NORMALISATIONS[normalisation]
    encodings = np.empty((m, *private.shape[1:]), np.float32)
    for block in blocks(m, private[0].size):
        views = augmentation.views(canvases, pairs[block], poses[block])
        parts = [
            _normalised(np.moveaxis(views, 2, -1), private_statistics),
            _normalised(public[supports[block]], public_statistics),
        ]
        mixed = np.einsum("ik,ik...->i...", weights[block], np.concatenate(parts, axis=1))
        encodings[block] = _flip_signs(mixed, rng)

    labels = np.zeros((m, np.max(classes) + 1), np.float32)
    np.add.at(labels, (np.arange(m)[:, None], np.asarray(classes)[pairs]), weights[:, :k_private])
    return ImageInstance(
        encodings, labels, private, pairs, weights, normalisation, augmentation, poses
    )


def _check_encoder_input(
    private: NDArray[np.uint8],
    classes: Integers,
    public: NDArray[np.uint8],
    epochs: int,
    k: int,
    k_private: int,
    normalisation: str,
) -> None:
    for images in (private, public):
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[1:] != private.shape[1:]:
            raise MiLibError(
                "private and public images must be uint8 N×H×W×C of one size; got "
                f"{private.dtype} {private.shape} and {public.dtype} {public.shape}"
            )
    if len(private) == 0 or np.shape(classes) != (len(private),) or np.min(classes) < 0:
        raise MiLibError(f"give one class, from 0, for each of the {len(private)} private images")
    if epochs < 1 or not 2 <= k_private <= k <= min(MAX_MIXED, len(public) + k_private):
        raise MiLibError(
            f"need epochs >= 1, k from 2 to {MAX_MIXED}, k_private from 2 to k and at least "
            f"k - k_private public images; got {epochs=}, {k=}, {k_private=} and {len(public)} "
            "public images"
        )
    if normalisation not in NORMALISATIONS:
        raise MiLibError(f"normalisation must be one of {list(NORMALISATIONS)}: {normalisation!r}")


def _per_channel(statistics: tuple[tuple[float, ...], ...], channels: int) -> Floats:
    table = np.array(statistics, np.float32)
    return table if table.shape[1] == channels else table.mean(axis=1, keepdims=True)


def _normalised(images: NDArray[np.uint8], statistics: tuple[tuple[float, ...], ...]) -> Floats:
    mean, std = _per_channel(statistics, images.shape[-1])
    return (images / np.float32(255) - mean) / std


def _flip_signs(values: Floats, rng: np.random.Generator) -> Floats:
    return values * (1 - 2 * rng.integers(2, size=values.shape, dtype=np.int8))
