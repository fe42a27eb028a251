"""Step 2: which public images an encoding holds, as a sparse PCA problem."""

import numpy as np

from mi_lib.instahide.arrays import MATMUL_VALUES, Floats, Integers, blocks
from mi_lib.instahide.sdp import check_sdp_size, sparse_pca_sdp

SHORTLIST = 20
MAX_RESELECTIONS = 6


def moment_matrix(encoding: Floats, public: Floats) -> Floats:
    """M = mean over pixels of (y² - mean y²) p pᵀ, whose expectation is 2 w_pub w_pubᵀ."""
    return (public * _excess_energy(encoding)) @ public.T


def sdp_support(encoding: Floats, public: Floats, k_pub: int) -> Integers:
    """The paper's step 2: the k_pub largest entries of the SDP solution's top eigenvector."""
    check_sdp_size(len(public))
    _, vectors = np.linalg.eigh(sparse_pca_sdp(moment_matrix(encoding, public), k_pub))
    return _largest(np.abs(vectors[:, -1]), k_pub)


def screened_support(encoding: Floats, public: Floats, k_pub: int) -> Integers:
    """The same SDP on only the public images with the largest diagonal entries of M."""
    diagonal = np.einsum("jd,jd,d->j", public, public, _excess_energy(encoding))
    shortlist = _largest(diagonal, min(max(SHORTLIST, 3 * k_pub), len(public)))
    return shortlist[sdp_support(encoding, public[shortlist], k_pub)]


def greedy_supports(encodings: Floats, public: Floats, k_pub: int) -> Integers:
    """The supports of all m encodings at once, without a solver.

    The SDP relaxes "maximise the sum of M over S×S". This starts from the largest diagonal entries
    and reselects S by what each public image would add to that sum, until S stays the same.
    """
    public = public.astype(np.float32)
    squares = public**2
    supports = np.empty((len(encodings), k_pub), np.intp)
    for block in blocks(len(encodings), max(public.shape), MATMUL_VALUES):
        excess = _excess_energy(encodings[block]).astype(np.float32)
        diagonal = excess @ squares.T
        chosen, moving = _largest(diagonal, k_pub), np.arange(len(excess))
        for _ in range(MAX_RESELECTIONS):
            current = chosen[moving]
            row_sums = (excess[moving] * sum(public[column] for column in current.T)) @ public.T
            gains = diagonal[moving] + 2 * row_sums
            members = np.arange(len(moving))[:, None], current
            gains[members] -= 2 * diagonal[moving][members]  # their row sums include M_ll
            chosen[moving] = _largest(gains, k_pub)
            moving = moving[(chosen[moving] != current).any(axis=1)]
        supports[block] = chosen
    return supports


def _excess_energy(encodings: Floats) -> Floats:
    """(y² - mean y²) / d."""
    energy = np.square(encodings, dtype=np.float64)
    return (energy - energy.mean(axis=-1, keepdims=True)) / energy.shape[-1]


def _largest(values: Floats, count: int) -> Integers:
    return np.sort(np.argpartition(values, -count)[..., -count:])
