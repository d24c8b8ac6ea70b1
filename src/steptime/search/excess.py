"""Guessing how far above its bound a plan will come out, from like plans that did."""

import numpy as np
from numpy.typing import ArrayLike

from steptime.arrays import Array

LIKENESS, NOISE, MOST_LESSONS = 0.6, 0.01, 200


class Excess:
    """A Gaussian process on the log of the ratio, with 0 for whatever is yet untried.

    Plans are alike for each key that they share, and more so if they share nearly all.
    """

    def __init__(self, keys: Array) -> None:
        self._keys, self._logs = keys, np.zeros((2, len(keys)))
        self._basis: list[Array] = []

    def ratios(self, rows: Array) -> Array:
        """Of time, and of memory."""
        return np.exp(self._logs[:, rows].clip(0))

    def learn(self, row: int, ratios: ArrayLike) -> None:
        if len(self._basis) == MOST_LESSONS:
            return
        differences = (self._keys != self._keys[row]).sum(axis=1)
        covariance = 1 - differences / self._keys.shape[1] + LIKENESS**differences
        for earlier in self._basis:
            covariance -= earlier * earlier[row]
        variance = covariance[row] + NOISE
        self._logs += np.outer(
            np.log(ratios) - self._logs[:, row], covariance / variance
        )
        self._basis.append((covariance / np.sqrt(variance)).astype(np.float32))
