"""Statistics over seeds, in which a run without a feasible point stands as an infinitely bad value."""

import numpy as np

_SHARES = (0.25, 0.5, 0.75)


def quartiles(values: np.ndarray) -> np.ndarray:
    """The lower quartile, median and upper quartile along the last axis, as a first axis of three."""
    with np.errstate(invalid="ignore"):
        lower, between, higher = (
            np.quantile(values, _SHARES, axis=-1, method="lower"),
            np.quantile(values, _SHARES, axis=-1),
            np.quantile(values, _SHARES, axis=-1, method="higher"),
        )
    # Interpolating next to an infinity gives NaN.
    return np.where(np.isinf(higher), higher, np.where(np.isinf(lower) | (lower == higher), lower, between))
