"""Pictures of a fitted model, with matplotlib. Each `plot_` function returns its axes."""

from gbdt_sk.plot._dependence import partial_dependence, plot_partial_dependence
from gbdt_sk.plot._plots import plot_importance, plot_learning_curve, plot_shap_summary, plot_tree

__all__ = [
    "partial_dependence",
    "plot_importance",
    "plot_learning_curve",
    "plot_partial_dependence",
    "plot_shap_summary",
    "plot_tree",
]
