import numpy as np
import pytest

from mi_lib import instahide as ih
from mi_lib.errors import MiLibError

DATA = ih.encode_gaussian(n=12, m=60, d=3072, k_pub=4, n_pub=100)


@pytest.mark.parametrize("k_pub", [0, 2])
def test_the_papers_order_and_the_fast_path_agree(k_pub):
    data = ih.encode_gaussian(n=5, m=12, d=32_768, k_pub=k_pub, n_pub=20, seed=2)
    public = data.public if k_pub else None
    slow = ih.recover_in_paper_order(data.encodings, public, k_pub=k_pub)
    fast = ih.recover_gaussian(data.encodings, public, k_pub=k_pub)
    assert slow.images.shape == (5, 256) and slow.determined.all()
    assert slow.error(data.private[:, :256]) < 1e-9 and fast.error(data.private) < 1e-9
    assert np.allclose(abs(slow.images), abs(fast.images[:, :256]))


@pytest.mark.parametrize("k_pub", [0, 1, 2, 4, 8])
def test_exact_recovery_at_image_size(k_pub):
    data = ih.encode_gaussian(n=30, m=200, d=3072, k_pub=k_pub, n_pub=200, seed=k_pub)
    found = ih.recover_gaussian(data.encodings, data.public if k_pub else None, k_pub=k_pub)
    assert found.counts() == {"determined": 30}
    assert found.error(data.private) < 1e-9 and found.residual < 1e-9


@pytest.mark.parametrize(
    ("save", "accuracy"),
    [
        (lambda x: x.astype("f4"), 2e-4),
        (lambda x: x.astype("f4").astype("f8"), 2e-4),
        (lambda x: x.astype(">f8"), 1e-9),
        (np.asfortranarray, 1e-9),
        (lambda x: x.reshape(-1, 32, 32, 3), 1e-9),
        (lambda x: x * 255, 1e-7),
    ],
)
def test_ways_of_saving(save, accuracy):
    found = ih.recover_gaussian(save(DATA.encodings), save(DATA.public), k_pub=4)
    assert found.images.shape == save(DATA.private).shape
    assert found.determined.mean() > 0.999 and found.error(save(DATA.private)) < accuracy


def test_a_whitney_component_is_left_unknown():
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((9, 3072))
    pairs = [(a, b) for b in range(9) for a in range(b) if (a < 4) == (b < 4)]
    found = ih.recover_gaussian(abs(truth[pairs].sum(1)) / np.sqrt(2))
    assert found.counts() == {"ambiguous assignment": 4, "determined": 5}
    assert found.determined.sum() == 5 * 3072 and found.error(truth) < 1e-9


def spoiled(value):
    encodings = DATA.encodings.copy()
    encodings[7, 9] = value
    return encodings


@pytest.mark.parametrize(
    ("encodings", "public", "k_pub", "message"),
    [
        (spoiled(np.nan), DATA.public, 4, "NaN or infinite values, first in row 7"),
        (spoiled(0.123), DATA.public, 4, "pixel 9"),
        (DATA.encodings, DATA.public[:, :3000], 4, "each public image is"),
        (DATA.encodings[:, :100], DATA.public[:, :100], 4, "d = 100 is too small"),
        (DATA.encodings, DATA.public, 3, "k_pub = 3"),
        (DATA.encodings, DATA.public, 5, "k_pub = 5"),
        (DATA.encodings, None, 0, "k_pub = 0"),
        (DATA.encodings, None, 4, "public images are needed"),
        (DATA.encodings, DATA.public * 255, 4, "one scale"),
        (DATA.encodings.astype("f2"), DATA.public, 4, "float16"),
        (DATA.encodings[0], None, 0, "shape"),
        (DATA.encodings * 0, None, 0, "all zero"),
        (DATA.public, None, 0, "determine no image"),
        (DATA.public[:50], DATA.public[50:], 4, "Check that these are"),
    ],
)
def test_bad_input_names_its_cause(encodings, public, k_pub, message):
    with pytest.raises(MiLibError, match=message):
        ih.recover_gaussian(encodings, public, k_pub=k_pub)


def test_the_papers_order_refuses_real_sizes():
    with pytest.raises(MiLibError, match="enumeration is limited"):
        ih.recover_in_paper_order(DATA.encodings, DATA.public, k_pub=4)
