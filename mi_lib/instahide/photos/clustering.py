"""Group each class's clearest encodings by private image, and find how many images there are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import qr
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Flags, Floats, Integers, unit_rows
from mi_lib.instahide.photos.labels import Slots
from mi_lib.instahide.photos.mixing import Mixing, slot_matrix
from mi_lib.instahide.photos.similarity import FeatureSpace

MAX_NEIGHBOURS = 40
CLEAR_LEAD = 1.04
LEAST_CLUSTER_FIT = 0.1


@dataclass(frozen=True)
class ClassSample:
    """The slots of one class whose image stands out in its encoding."""

    chosen: Flags  # m×2
    features: Floats  # one row per chosen slot

    @cached_property
    def nearest(self) -> Integers:
        """Each slot's most similar slots, the closest first."""
        search = NearestNeighbors(metric="cosine").fit(self.features)
        count = min(MAX_NEIGHBOURS, len(self.features) - 1)
        return search.kneighbors(n_neighbors=count, return_distance=False)

    def cluster(self, images: int, epochs: int, seed: int) -> Integers:
        """Normalised spectral clustering (Ng, Jordan and Weiss), favouring mutual neighbours."""
        if images == 1 or len(self.features) <= images:
            return np.arange(len(self.features)) % images
        nearest = self.nearest[:, : max(4, epochs // 4)]
        links = slot_matrix(nearest, np.ones(nearest.shape), len(nearest))
        affinity = links * links.T + 0.1 * (links + links.T)
        scaling = sparse.diags_array(affinity.sum(axis=1) ** -0.5)
        # Adding I makes the largest eigenvalues the largest singular values.
        walk = scaling @ affinity @ scaling + sparse.eye_array(len(self.features))
        embedding, *_ = randomized_svd(
            walk, images, n_iter=20, power_iteration_normalizer="none", random_state=seed
        )
        # A pivoted QR starts k-means from one slot of each cluster (Damle, Minden and Ying).
        _, pivots = qr(embedding.T, mode="r", pivoting=True)
        points = unit_rows(embedding)
        return KMeans(images, init=points[pivots[:images]], n_init=1).fit_predict(points)

    def fit(self, clusters: Integers) -> float:
        """Cohesion, which merging two images lowers, times separation, which splitting lowers."""
        ones = np.ones((len(clusters), 1), np.float32)
        sums = slot_matrix(clusters[:, None], ones, clusters.max() + 1).T @ self.features
        # The cosine between each slot and the sum of the rest of its cluster.
        own = np.take_along_axis(self.features @ sums.T, clusters[:, None], axis=1).ravel()
        rest = np.square(sums).sum(axis=1)[clusters] - 2 * own + 1
        cohesion = np.mean((own - 1) / np.sqrt(np.maximum(rest, 1e-3)))
        separation = np.mean(clusters[self.nearest[:, :4]] == clusters[:, None])
        return float(cohesion * separation)


def class_samples(space: FeatureSpace, slots: Slots) -> list[ClassSample]:
    """For each class, its clear slots, with the other classes' images suppressed."""
    clear = (slots.weights > 0.15) & (slots.weights > 0.6 * slots.weights[:, ::-1])
    clear &= ~slots.same_class[:, None]
    samples = []
    for label in range(len(slots.counts)):
        in_class = slots.classes == label
        chosen = clear & in_class
        nuisance = space.coordinates[~in_class.any(axis=1)]
        samples.append(ClassSample(chosen, space.suppress(nuisance, chosen.nonzero()[0])))
    return samples


def cluster_slots(samples: list[ClassSample], slots: Slots, epochs: int, seed: int = 0) -> Mixing:
    """A first, partial assignment: slots that were not clustered have weight 0."""
    image_classes = slots.image_classes(epochs)
    pairs, weights = np.zeros_like(slots.classes), np.zeros_like(slots.weights)
    for label, sample in enumerate(samples):
        images = np.flatnonzero(image_classes == label)
        pairs[sample.chosen] = images[sample.cluster(len(images), epochs, seed)]
        weights[sample.chosen] = slots.weights[sample.chosen]
    return Mixing(pairs, weights, len(image_classes))


def fit_by_epochs(samples: list[ClassSample], slots: Slots, seed: int = 0) -> dict[int, float]:
    """How well the encodings cluster under each possible number of epochs, from the largest down.

    The search stops once the fit has clearly passed its peak.
    """
    fits: dict[int, float] = {}
    for epochs in slots.possible_epochs():
        sizes = slots.counts // (2 * epochs)
        scores = [
            sample.fit(sample.cluster(sizes[label], epochs, seed))
            for label, sample in enumerate(samples)
            if len(sample.features) > 1
        ]
        fits[epochs] = float(np.mean(scores)) if scores else 0.0
        if (peak := max(fits.values())) > LEAST_CLUSTER_FIT and fits[epochs] < 0.9 * peak:
            break
    return fits


def choose_epochs(samples: list[ClassSample], slots: Slots, seed: int = 0) -> int:
    """The number of epochs that fits best; an error that asks for it if none clearly does."""
    possible = slots.possible_epochs()
    if len(possible) == 1:
        return possible[0]
    fits = fit_by_epochs(samples, slots, seed)
    best = max(fits, key=fits.__getitem__)
    # Splitting an image costs little fit, so only a close rival with fewer images is a real one.
    rivals = [epochs for epochs in fits if epochs > best and CLEAR_LEAD * fits[epochs] > fits[best]]
    if rivals or fits[best] < LEAST_CLUSTER_FIT:
        raise MiLibError(
            f"cannot tell the number of epochs: the labels allow {possible}, and none clearly fits "
            "best. Give it with --epochs, or check that these are InstaHide encodings with their "
            "own labels"
        )
    return best
