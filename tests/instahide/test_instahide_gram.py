import numpy as np
import pytest
from scipy.integrate import dblquad

from mi_lib import instahide as ih
from mi_lib.instahide.complexity import exact_gram_rate
from mi_lib.instahide.gram import folded_covariance


def shared(rows):
    return np.array([[len({*a} & {*b}) for b in rows] for a in rows])


@pytest.mark.parametrize("r", [0, 0.25, 0.8])
def test_folded_covariance_matches_the_integral(r):
    def integrand(g, h):
        both = sum(np.exp(-(g * g + s * 2 * r * g * h + h * h) / (2 - 2 * r * r)) for s in (1, -1))
        return g * h * both / (np.pi * np.sqrt(1 - r * r))

    expected = dblquad(integrand, 0, 9, 0, 9)[0] - 2 / np.pi
    assert folded_covariance(r) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("k_pub", "d"), [(0, 3072), (2, 50_000)])
def test_the_papers_gram_matrix_counts_shared_images(k_pub, d):
    data = ih.encode_gaussian(n=6, m=25, d=d, k_pub=k_pub, n_pub=5)
    assert (ih.public_overlaps(data.supports) == shared(data.supports)).all()
    assert (
        ih.gram_matrix(data.encodings, k_pub + 2) == shared(data.pairs) + shared(data.supports)
    ).all()


@pytest.mark.parametrize("k_pub", [1, 2, 4])
def test_public_first_is_exact_at_image_size_under_every_public_overlap(k_pub):
    data = ih.encode_gaussian(n=8, m=120, d=3072, k_pub=k_pub, n_pub=2 * k_pub)
    offsets = ih.public_sums(data.public, data.supports)
    assert set(shared(data.supports).ravel()) == set(range(k_pub + 1))
    assert (
        ih.public_first_gram(data.encodings, offsets, data.supports) == shared(data.pairs)
    ).all()


@pytest.mark.parametrize(("k_pub", "public_first"), [(0, False), (1, False), (4, True)])
def test_pixels_needed_marks_the_transition(k_pub, public_first):
    needed = ih.pixels_needed(60, k_pub, public_first=public_first)
    setting = {"n": 15, "m": 60, "k_pub": k_pub, "public_first": public_first, "trials": 5}
    assert exact_gram_rate(d=needed // 4, **setting) == 0
    assert exact_gram_rate(d=2 * needed, **setting) == 1
