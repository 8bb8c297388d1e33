"""The anomaly likelihood."""

import math

import numpy as np

from neurosim.columns.compiled_component import CompiledStepComponent
from neurosim.columns.parameter_types import Count, CountOrZero, PositiveReal
from neurosim.core.model.annotations import Input, Output
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.validation import validate_int


class AnomalyLikelihood(CompiledStepComponent):
    """How unusual the recent anomaly scores are for this stream (after the likelihood in Numenta's NuPIC).

    x = Φ((m − μ) / max(σ, least_deviation))

    m is the mean of the recent scores u, and μ and σ are the mean and standard deviation of earlier values of m. While
    `learning` is false, μ and σ are constant.

    Parameters
    ----------
    window
        The number of earlier values of m in μ and σ.
    averaging
        The number of scores in m.
    warm_up
        The number of initial steps that are excluded from μ and σ, because the memory has learned little by then.
    sample
        The number of further steps for which x is 0.5.
    least_deviation
        The lower bound on σ, in the unit of `u`.
    """

    u: Input
    x: Output
    warm_up: CountOrZero
    sample: Count
    least_deviation: PositiveReal
    _node_name = "likelihood"
    #: A non-finite entry stays in the running sums.
    _accumulators = ("_means",)

    def __init__(
        self,
        *,
        window: int = 8640,
        averaging: int = 10,
        warm_up: int = 288,
        sample: int = 100,
        least_deviation: float = 0.02,
    ) -> None:
        window, averaging = validate_int("window", window, 1), validate_int("averaging", averaging, 1)
        check_available_memory("The window", 16 * (window + averaging), "Reduce window or averaging.")
        self.warm_up, self.sample, self.least_deviation = warm_up, sample, least_deviation
        self.u, self.x = 0.0, 0.5
        self._recent_scores, self._means = np.zeros(averaging), np.zeros(window)
        self._score_count = self._learning_step_count = self._mean_count = 0
        self._sum = self._square_sum = 0.0

    def reset(self) -> None:
        """Clear the recent scores, and keep μ and σ."""
        self._recent_scores[:] = 0
        self._score_count, self.x = 0, 0.5

    def step(self) -> None:
        if not math.isfinite(self.u):  # It would stay in the running sums permanently.
            raise BadValueError("the score u must be finite; skip the step for a missing score")
        self._recent_scores[self._score_count % len(self._recent_scores)] = self.u
        self._score_count += 1
        recent_mean = self._recent_scores.sum() / min(self._score_count, len(self._recent_scores))
        self.x = 0.5
        if self._mean_count >= self.sample:
            n = min(self._mean_count, len(self._means))
            mean = self._sum / n
            deviation = math.sqrt(max(self._square_sum / n - mean**2, self.least_deviation**2))
            self.x = 0.5 * math.erfc((mean - recent_mean) / (deviation * math.sqrt(2)))
        if self.learning:
            self._learning_step_count += 1
            if self._learning_step_count > self.warm_up:
                index = self._mean_count % len(self._means)
                self._sum += recent_mean - self._means[index]
                self._square_sum += recent_mean**2 - self._means[index] ** 2
                self._means[index] = recent_mean
                self._mean_count += 1
