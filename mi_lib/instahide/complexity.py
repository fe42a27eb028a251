"""How many encodings, and how many pixels, exact recovery takes."""

import numpy as np
from numpy.typing import ArrayLike

from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.assignment import assign_pairs, incidence_matrix
from mi_lib.instahide.encoder import encode_gaussian, public_sums, random_pairs
from mi_lib.instahide.gram import gram_matrix, public_first_gram, public_overlaps
from mi_lib.instahide.propagation import solve_by_ears


def predicted_success(n: int, m: ArrayLike) -> Floats:
    """The chance that every image is in two or more encodings: exp(-n e^-μ (1 + μ)), μ = 2m/n."""
    mean_degree = 2 * np.asarray(m) / n
    return np.exp(-n * np.exp(-mean_degree) * (1 + mean_degree))


def recovery_rate(n: int, m: int, *, trials: int, seed: int = 0) -> float:
    """How often steps 3 and 4 recover all n images, given the exact Gram matrix and offsets."""
    rng = np.random.default_rng(seed)
    successes = 0
    for _ in range(trials):
        incidence = incidence_matrix(random_pairs(n, m, rng), n)
        private, offsets = rng.standard_normal((n, 3)), rng.standard_normal((m, 3))
        assignment = assign_pairs((incidence @ incidence.T).toarray())
        if assignment.n == n and not assignment.ambiguous.any():
            sums = np.abs(incidence @ private + offsets)
            solution = solve_by_ears(sums, assignment.pairs, n, offsets)
            successes += bool(solution.determined.all() and solution.error(private) < 1e-9)
    return successes / trials


def exact_gram_rate(
    *, n: int, m: int, d: int, k_pub: int, public_first: bool, trials: int, seed: int = 0
) -> float:
    """How often step 1 gets the whole private Gram matrix right, given the true supports."""
    successes = 0
    for trial_seed in np.random.SeedSequence(seed).generate_state(trials).tolist():
        data = encode_gaussian(n=n, m=m, d=d, k_pub=k_pub, n_pub=10 * k_pub, seed=trial_seed)
        if public_first and k_pub:
            offsets = public_sums(data.public, data.supports)
            gram = public_first_gram(data.encodings, offsets, data.supports)
        else:
            gram = gram_matrix(data.encodings, k_pub + 2) - public_overlaps(data.supports)
        incidence = incidence_matrix(data.pairs, n)
        successes += np.array_equal(gram, (incidence @ incidence.T).toarray())
    return successes / trials
