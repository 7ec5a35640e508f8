"""Other ways to minimise |y - X @ coef|, each at its fastest settings and with no intercept."""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]


def numpy_lstsq(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(X, y)[0]


def normal_equations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(X.T @ X, X.T @ y)


def scikit_learn(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Ridge without a penalty, because its Cholesky solver is far faster than LinearRegression."""
    from sklearn import config_context
    from sklearn.linear_model import Ridge

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return Ridge(0, fit_intercept=False, copy_X=False, solver="cholesky").fit(X, y).coef_


def scikit_learn_intelex(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearnex import config_context
    from sklearnex.linear_model import LinearRegression

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return LinearRegression(fit_intercept=False, copy_X=False).fit(X, y).coef_


def one_read(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The limit, X @ b. It solves nothing, but every solver must read X once."""
    return X @ np.ones(X.shape[1], X.dtype)


def least_squares_peers() -> dict[str, Solver]:
    """The peers that are installed, by name."""
    peers: dict[str, Solver] = {
        "numpy.linalg.lstsq": numpy_lstsq,
        "normal equations": normal_equations,
        "scikit-learn": scikit_learn,
    }
    if find_spec("sklearnex"):
        peers["scikit-learn-intelex"] = scikit_learn_intelex
    return peers
