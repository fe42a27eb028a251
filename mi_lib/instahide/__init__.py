"""InstaHide: the encoder, and attacks that undo it.

`recover_gaussian` is exact in the model of Huang et al. (arXiv 2011.11877), and each of its four
steps has a module: `gram`, `support`, `assignment`, and `enumeration` or `propagation`.
`photos.recover_images` attacks real photographs. `hardness` and `complexity` cover the theory.
"""

from mi_lib.instahide.assignment import Assignment, assign_pairs, incidence_matrix
from mi_lib.instahide.encoder import encode_gaussian, encode_images, public_sums
from mi_lib.instahide.enumeration import solve_by_enumeration
from mi_lib.instahide.gaussian import recover_gaussian, recover_in_paper_order
from mi_lib.instahide.gram import gram_matrix, pixels_needed, public_first_gram, public_overlaps
from mi_lib.instahide.propagation import solve_by_ears
from mi_lib.instahide.solution import Solution, Status
from mi_lib.instahide.support import greedy_supports, screened_support, sdp_support

__all__ = [
    "Assignment",
    "Solution",
    "Status",
    "assign_pairs",
    "encode_gaussian",
    "encode_images",
    "gram_matrix",
    "greedy_supports",
    "incidence_matrix",
    "pixels_needed",
    "public_first_gram",
    "public_overlaps",
    "public_sums",
    "recover_gaussian",
    "recover_in_paper_order",
    "screened_support",
    "sdp_support",
    "solve_by_ears",
    "solve_by_enumeration",
]
