"""Calibration of class probabilities."""

from typing import Self

import numpy as np
lazy from scipy.optimize import minimize

from simfuse.core.supervised.predictions import compute_log_loss, softmax
from simfuse.core.utils.array_types import Floats
from simfuse.core.utils.base_model import Model

LOG_EPSILON = 1e-6
MIN_SLOPE = 0.05  # positive, so that calibration cannot reverse a ranking


class Calibration(Model):
    """Multiclass Platt scaling: one slope on the log probabilities, and an offset per class."""

    slope: float
    offsets: list[float]

    @classmethod
    def fit(cls, probabilities: Floats, one_hot: Floats) -> Self:
        """Fit on held-out `probabilities`. Both arrays have shape (row_count, class_count).

        An L2 penalty towards the identity keeps the fit finite on small or separable samples.
        """
        log_probabilities = np.asfortranarray(np.log(probabilities + LOG_EPSILON))
        one_hot = np.asfortranarray(one_hot)
        identity = np.append(1.0, np.zeros(one_hot.shape[1]))

        def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
            calibrated = softmax(parameters[0] * log_probabilities + parameters[1:])
            residuals, deviation = calibrated - one_hot, parameters - identity
            loss = deviation @ deviation / 2 + compute_log_loss(calibrated, one_hot)
            gradient = np.append((residuals * log_probabilities).sum(), residuals.sum(axis=0))
            return loss, gradient + deviation

        bounds = [(MIN_SLOPE, None)] + [(None, None)] * one_hot.shape[1]
        optimum = minimize(
            compute_loss_and_gradient, identity, jac=True, method="L-BFGS-B", bounds=bounds
        ).x
        return cls(slope=optimum[0], offsets=optimum[1:].tolist())

    def calibrate(self, probabilities: Floats) -> Floats:
        """Return the calibrated probabilities, in the same shape."""
        return softmax(self.slope * np.log(probabilities + LOG_EPSILON) + self.offsets)
