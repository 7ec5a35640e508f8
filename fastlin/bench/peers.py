"""Other libraries' solvers, each at its fastest settings.

The least-squares peers have no intercept. The classifiers have one, and logistic ones have C = 1.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]
LogisticFit = Callable[[np.ndarray, np.ndarray, float], Any]  # X, y and a tolerance to a model

_MAX_ITER = 500


def unchecked(method: Callable[..., Any], *arguments: Any) -> Any:
    """Call a scikit-learn method without its checks of the input."""
    from sklearn import config_context

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return method(*arguments)


def numpy_lstsq(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(X, y)[0]


def normal_equations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(X.T @ X, X.T @ y)


def scikit_learn(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Ridge without a penalty, because its Cholesky solver is far faster than LinearRegression."""
    from sklearn.linear_model import Ridge

    model = Ridge(0, fit_intercept=False, copy_X=False, solver="cholesky")
    return unchecked(model.fit, X, y).coef_


def scikit_learn_intelex(X: np.ndarray, y: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    from sklearnex.linear_model import LinearRegression

    model = LinearRegression(fit_intercept=False, copy_X=False, n_jobs=n_jobs)
    return unchecked(model.fit, X, y).coef_


def scipy_lstsq(X: np.ndarray, y: np.ndarray, driver: str) -> np.ndarray:
    from scipy.linalg import lstsq

    return lstsq(X, y, check_finite=False, lapack_driver=driver)[0]


def statsmodels_ols(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from statsmodels.regression.linear_model import OLS

    return OLS(y, X, hasconst=False).fit().params  # its pseudo-inverse is faster than its QR


def glum_least_squares(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(alpha=0, fit_intercept=False, solver="irls-ls")
    return unchecked(model.fit, X, y).coef_


def one_read(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The limit, X @ b. It solves nothing, but every solver must read X once."""
    return X @ np.ones(X.shape[1], X.dtype)


def least_squares_peers(n_jobs: int | None = None) -> dict[str, Solver]:
    """NumPy and the fast peers that are installed. `n_jobs` is for those outside threadpoolctl."""
    peers: dict[str, Solver] = {
        "numpy.linalg.lstsq": numpy_lstsq,
        "normal equations": normal_equations,
        "scikit-learn": scikit_learn,
    }
    if find_spec("sklearnex"):
        peers["scikit-learn-intelex"] = partial(scikit_learn_intelex, n_jobs=n_jobs)
    return peers


def further_least_squares_peers() -> dict[str, Solver]:
    """SciPy's drivers, and the statistical packages that are installed."""
    drivers = {f"scipy {d}": partial(scipy_lstsq, driver=d) for d in ("gelsd", "gelsy", "gelss")}
    packages = {"statsmodels": statsmodels_ols, "glum": glum_least_squares}
    return {**drivers, **{name: solve for name, solve in packages.items() if find_spec(name)}}


def scikit_learn_lda(X: np.ndarray, y: np.ndarray) -> Any:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    return unchecked(LinearDiscriminantAnalysis(solver="lsqr").fit, X, y)


def scikit_learn_qda(X: np.ndarray, y: np.ndarray) -> Any:
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    return unchecked(QuadraticDiscriminantAnalysis(solver="eigen").fit, X, y)


def scikit_learn_logistic(X: np.ndarray, y: np.ndarray, tol: float, solver: str = "lbfgs") -> Any:
    from sklearn.linear_model import LogisticRegression

    return unchecked(LogisticRegression(solver=solver, tol=tol, max_iter=_MAX_ITER).fit, X, y)


def intelex_logistic(X: np.ndarray, y: np.ndarray, tol: float) -> Any:
    from sklearnex.linear_model import LogisticRegression

    return unchecked(LogisticRegression(tol=tol, max_iter=_MAX_ITER).fit, X, y)


def glum_logistic(X: np.ndarray, y: np.ndarray, tol: float) -> Any:
    from glum import GeneralizedLinearRegressor

    # glum penalises the mean loss, not the sum.
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=1 / len(y), l1_ratio=0, solver="irls-ls", gradient_tol=tol
    )
    return unchecked(model.fit, X, y)


def logistic_peers(classes: int) -> dict[str, LogisticFit]:
    """The peers that are installed, by name. Any of them may stop far from the optimum."""
    peers: dict[str, LogisticFit] = {"scikit-learn L-BFGS": scikit_learn_logistic}
    if classes == 2:
        peers["scikit-learn Newton"] = partial(scikit_learn_logistic, solver="newton-cholesky")
        if find_spec("glum"):
            peers["glum"] = glum_logistic
    if find_spec("sklearnex"):
        peers["scikit-learn-intelex"] = intelex_logistic
    return peers
