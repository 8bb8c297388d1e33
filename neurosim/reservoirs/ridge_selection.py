"""Ridge regression whose λ is selected on held-out rows, in one pass over the data."""

import numpy as np

from neurosim.core.model.component import Component
from neurosim.core.util.type_aliases import Array
from neurosim.reservoirs.ridge import Ridge, Solution


class RidgeSelection(Component, compiled=False):
    """Each λ in `ridges` is solved on the first `training_row_count` rows and scored on the rest, which then join them.

    Only the first `column_count` inputs get a nonzero weight.
    """

    def __init__(self, inputs: int, outputs: int, ridges: Array, training_row_count: int, column_count: int) -> None:
        self.regression = Ridge(inputs, outputs, ridge=ridges.min())
        self.ridges, self.training_row_count, self.column_count = ridges, training_row_count, column_count
        self.candidate_count = len(ridges) if len(ridges) > 1 else 0
        self.candidate_weights = np.zeros((self.candidate_count, outputs, inputs))
        self.candidate_intercepts = np.zeros((self.candidate_count, outputs))
        self.error_sums = np.zeros(self.candidate_count)

    def _solve_regression(self, ridge: float) -> Solution:
        return self.regression.solve(ridge, columns=slice(self.column_count))

    def add_rows(self, u: Array, targets: Array) -> None:
        if split := min(len(u), max(0, self.training_row_count - self.regression.count)):
            self.regression.add(u[:split], targets[:split])
        if split == len(u):
            return
        if self.regression.count == self.training_row_count:
            for k, solution in enumerate(map(self._solve_regression, self.ridges)):
                self.candidate_weights[k], self.candidate_intercepts[k] = solution.weights, solution.intercept
        for k, solution in enumerate(map(Solution, self.candidate_weights, self.candidate_intercepts)):
            self.error_sums[k] += np.square(solution.predict(u[split:]) - targets[split:]).mean(axis=1).sum()
        self.regression.add(u[split:], targets[split:])

    def solve_best(self) -> tuple[Solution, float, Array]:
        """The solution on all rows for the best λ, that λ, and each candidate's mean squared error."""
        best_ridge = float(self.ridges[self.error_sums.argmin() if self.candidate_count else 0])
        held_out_count = max(1, self.regression.count - self.training_row_count)
        return self._solve_regression(best_ridge), best_ridge, self.error_sums / held_out_count
