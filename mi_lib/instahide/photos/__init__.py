"""Recover real photographs from InstaHide encodings, with or without labels and with no network.

In order: `labels`, `similarity`, `clustering`, `templates`, `spectral_start`, `signs`, `polarity`,
`refinement` and `fit`. `attack` chains them.
"""

from mi_lib.instahide.photos.attack import ImageRecovery, recover_images
from mi_lib.instahide.photos.scoring import ImageScore, score_images

__all__ = ["ImageRecovery", "ImageScore", "recover_images", "score_images"]
