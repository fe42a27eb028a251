"""How much work the InstaHide notebooks do under each profile."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    gram_trials: int
    sdp_pool: int  # public images, for the full SDP
    success_sizes: tuple[int, ...]  # values of n
    success_trials: int
    ear_sizes: tuple[int, ...]  # values of n
    cut_graphs: int
    photos_per_class: int
    epochs: int
    fewer_epochs: tuple[int, ...]


_FULL = Sizes(20, 200, (30, 100, 300), 200, (10, 100, 1000, 3000), 50, 10, 50, (8, 10, 15, 25))

SIZES = {
    "smoke": Sizes(1, 50, (10, 30), 10, (10, 100), 3, 2, 25, (12,)),
    "quick": Sizes(8, 200, (10, 30, 100), 60, (10, 100, 1000), 20, 3, 40, (10, 20)),
    "standard": _FULL,
    "paper": _FULL,
}
