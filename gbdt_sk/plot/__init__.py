"""Pictures of a fitted model, with matplotlib. Each function takes `ax=` and returns the axes."""

from gbdt_sk.plot._plots import plot_importance, plot_learning_curve, plot_shap_summary, plot_tree

__all__ = ["plot_importance", "plot_learning_curve", "plot_shap_summary", "plot_tree"]
