"""Pictures of fitted models. Each function draws on `ax`, or a new figure, and returns the Axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need matplotlib. Install it with: pip install matplotlib") from error

from fastlin.plot.estimates import coefficients, complexity
from fastlin.plot.predictions import decision_regions, fit_curve, residuals

__all__ = ["coefficients", "complexity", "decision_regions", "fit_curve", "residuals"]
