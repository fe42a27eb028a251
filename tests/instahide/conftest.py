import numpy as np
import pytest

from mi_lib.datasets import load
from mi_lib.instahide import encode_images


@pytest.fixture(scope="session")
def encode_photos():
    """Encode equally large classes of bundled test photographs, which the prior never holds."""

    def encode(per_class=2, epochs=25, size=(16, 16, 3), **options):
        photos = load("cifar10-2k", "test").resized(*size)
        private, public = photos.first_per_class(per_class), photos.first_per_class(40, skip=10)
        return encode_images(
            private.images, private.labels, public.images, epochs=epochs, **options
        )

    return encode


@pytest.fixture(scope="session")
def photos(encode_photos):
    data = encode_photos()
    data.encodings.flags.writeable = data.labels.flags.writeable = False
    return data


@pytest.fixture
def rng():
    return np.random.default_rng(0)
