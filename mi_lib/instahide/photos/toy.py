"""Carlini et al.'s assignment in the form of Huang et al.'s three figures, for toy sizes.

The attack itself uses `clustering` and `templates`, which need not know the number of images.
"""

import networkx as nx
import numpy as np
from sklearn.cluster import KMeans

from mi_lib.instahide.arrays import Flags, Floats, Integers

COST_STEPS = 10**6  # network simplex is exact only on integers


def grow_sets(similarity: Floats, size: int) -> Flags:
    """Row i is the set that grows from encoding i by adding whatever is most like its members."""
    sets = np.eye(len(similarity), dtype=bool)
    for _ in range(size - 1):
        closest = np.where(sets, -np.inf, sets @ similarity).argmax(axis=1)
        sets[np.arange(len(sets)), closest] = True
    return sets


def group_sets(sets: Flags, similarity: Floats, n: int, seed: int = 0) -> tuple[Integers, Floats]:
    """K-means on the sets: each set's group, and each encoding's similarity to each group."""
    # The small identity keeps equal sets apart, so that there always are n groups.
    points = sets + 0.1 * np.eye(len(sets))
    means = KMeans(n, n_init=10, random_state=seed).fit(points)
    return means.labels_, similarity @ means.cluster_centers_.T / points[0].sum()


def flow_network(weights: Floats) -> nx.DiGraph:
    """Source → encodings (capacity 2) → images (capacity 1) → terminal (capacity 2 × epochs)."""
    m, n = weights.shape
    network = nx.DiGraph()
    for i, j in np.ndindex(m, n):
        network.add_edge("source", ("encoding", i), capacity=2, weight=0)
        network.add_edge(
            ("encoding", i), ("image", j), capacity=1, weight=-int(COST_STEPS * weights[i, j])
        )
        network.add_edge(("image", j), "terminal", capacity=2 * m // n, weight=0)
    return network


def pairs_by_flow(network: nx.DiGraph) -> Integers:
    """The two images that the min-cost maximum flow sends each encoding to."""
    flow = nx.max_flow_min_cost(network, "source", "terminal")
    return np.array(
        [[j for (_, j), sent in flow[node].items() if sent] for node in network["source"]]
    )
