"""Echo state networks as scikit-learn estimators. They need the ``sklearn`` extra."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from neurosim.core.graph.network import Network
from neurosim.core.util.type_aliases import Array
from neurosim.reservoirs.esn import ESN


def _is_batch(x: Any) -> bool:
    is_list = isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.shape == (len(x),) and x.dtype == object)
    return np.ndim(x[0]) == 2 if is_list and len(x) else getattr(x, "ndim", 0) == 3


class _Estimator(BaseEstimator):
    def __init__(
        self,
        size: int = 100,
        *,
        spectral_radius: float | None = 0.9,
        leak: float = 1.0,
        input_scaling: float = 1.0,
        bias_scaling: float = 0.2,
        ridge: float | Sequence[float] = 1e-3,
        washout: int = 0,
        topology: Any = "random",
        links: int = 10,
        noise: float = 0.0,
        activation: Any = "tanh",
        include_input: bool = True,
        random_state: Any = None,
    ) -> None:
        self.size, self.spectral_radius, self.leak = size, spectral_radius, leak
        self.ridge, self.washout = ridge, washout
        self.input_scaling, self.bias_scaling, self.topology, self.links = input_scaling, bias_scaling, topology, links
        self.noise, self.activation, self.include_input = noise, activation, include_input
        self.random_state = random_state

    def _validate_training_data(self, x: Any, y: Any, **options: Any) -> tuple[Any, Any]:
        if _is_batch(x) and y is not None:
            for i, series in enumerate(x):
                validate_data(self, series, reset=not i, skip_check_array=True)
            return x, np.asarray(y) if options else column_or_1d(y, warn=True)
        return validate_data(self, x, y, dtype=np.float64, **options)

    def _encode_training_data(self, x: Any, y: Any) -> tuple[Any, Array]:
        """The validated inputs, and the targets of the regression."""
        raise NotImplementedError

    def _prepare_fit(self, x: Any, y: Any) -> tuple[ESN, tuple[Any, Array, int]]:
        """A new model, and the arguments of its `fit`."""
        x, targets = self._encode_training_data(x, y)
        parameters = self.get_params()
        washout, seed = parameters.pop("washout"), parameters.pop("random_state")
        rng = seed if isinstance(seed, np.random.Generator) else check_random_state(seed).randint(2**31)
        # Each series has one row of targets, even if that row's length equals the length of the series.
        targets = targets[:, None] if _is_batch(x) and targets.ndim == 2 else targets
        return ESN(rng=rng, **parameters), (x, targets, washout)

    def _validate_inputs(self, x: Any) -> Any:
        check_is_fitted(self)
        if not _is_batch(x):
            return validate_data(self, x, reset=False, dtype=np.float64)
        for series in x:
            validate_data(self, series, reset=False, skip_check_array=True)
        return x

    def _compute_outputs(self, x: Any) -> Array:
        x = self._validate_inputs(x)
        return np.asarray(copy.deepcopy(self.esn_).predict(x))

    def fit(self, X: Any, y: Any) -> Self:
        """Draw a new reservoir, and train its readout."""
        esn, arguments = self._prepare_fit(X, y)
        self.esn_ = esn.fit(*arguments)
        return self

    def build_fit_network(self, X: Any, y: Any) -> Network:
        """The network that is equivalent to `fit`, as described at `ESN.build_fit_network`.

        It has the reservoir that `fit` would draw, unless `random_state` is None.
        """
        esn, arguments = copy.deepcopy(self)._prepare_fit(X, y)  # noqa: SLF001
        return esn.build_fit_network(*arguments)

    def build_predict_network(self, X: Any) -> Network:
        """The network that is equivalent to `predict`, as described at `ESN.build_predict_network`.

        For a classifier, ``readout.x`` holds the score of each of ``classes_``.
        """
        X = self._validate_inputs(X)
        return self.esn_.build_predict_network(X)


class ESNRegressor(MultiOutputMixin, RegressorMixin, _Estimator):
    """A regressor with the parameters of `ESN`, and the `washout` of its fit. The fitted `ESN` is ``esn_``.

    The rows of a two-dimensional X are the steps of one series, so split it with ``TimeSeriesSplit``; every `predict`
    continues from the end of the training series. A list of series, or a three-dimensional X, has a target for each.
    """

    def _encode_training_data(self, x: Any, y: Any) -> tuple[Any, Array]:
        return self._validate_training_data(x, y, multi_output=True, y_numeric=True)

    def predict(self, X: Any) -> Array:
        """The output for each step, or for each series."""
        return self._compute_outputs(X)


class ESNClassifier(ClassifierMixin, _Estimator):
    """An `ESN` fitted to +1 for the true class and −1 for the others. X is as for `ESNRegressor`."""

    def _encode_training_data(self, x: Any, y: Any) -> tuple[Any, Array]:
        x, y = self._validate_training_data(x, y)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        return x, 2.0 * (indices[:, None] == np.arange(len(self.classes_))) - 1

    def decision_function(self, X: Any) -> Array:
        """The score of each class or, with two classes, the second's score minus the first's."""
        scores = self._compute_outputs(X)
        return scores[..., 1] - scores[..., 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """The class of each step, or of each series."""
        class_indices = self._compute_outputs(X).argmax(axis=-1)
        return np.asarray(self.classes_[class_indices])
