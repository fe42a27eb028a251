"""Whether a set's colours are natural, which no classifier's accuracy shows."""

import numpy as np


def colour_statistics(images: np.ndarray) -> dict[str, float]:
    """Of uint8 N×H×W×3 images, in grey levels. Read them beside those of real photographs.

    `colourfulness` is the mean of Hasler and Süsstrunk's (2003) measure. `colour_cast` is how far
    the whole set's mean colour lies from grey, in the same two opponent axes.
    """
    red, green, blue = np.moveaxis(images.reshape(len(images), -1, 3).astype(np.float32), 2, 0)
    opponents = np.stack([red - green, (red + green) / 2 - blue])
    means, spreads = opponents.mean(axis=2), opponents.std(axis=2)
    return {
        "colourfulness": float(np.mean(np.hypot(*spreads) + 0.3 * np.hypot(*means))),
        "colour_cast": float(np.hypot(*means.mean(axis=1))),
    }
