"""The parts of the estimators' docstrings that they share."""

import inspect
from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

TREE_PARAMETERS = """preset : {"accurate", "plain"}, default="accurate"
        Decides what each ``"auto"`` becomes; see `resolved_params_`. ``"accurate"`` is the best
        untuned recipe, and may improve between releases. ``"plain"`` is the textbook booster,
        fixed for good at the values given in brackets here.
    n_estimators : int or "auto" [100], default="auto"
        The most rounds to grow. A whole number turns ``early_stopping="auto"`` off, unless
        `X_val` is given.
    learning_rate : float or "auto" [0.1], default="auto"
        Multiplies every leaf value.
    max_depth : int, None or "auto" [6], default="auto"
        None is no limit, as is ``"auto"`` when `max_leaves` is a number.
    max_leaves : int, None or "auto" [None], default="auto"
        None is no limit, as is ``"auto"`` when `max_depth` is a number.
    grow_policy : {"depthwise", "lossguide"} or "auto" ["depthwise"], default="auto"
        Split level by level, or always the leaf that gains most.
    max_bin : int, default=256
        The most bins a column gets, from 3 to 256. One of them is for missing values.
    min_child_weight : float or "auto" [1], default="auto"
        The least sum of hessians in a leaf.
    min_split_gain : float, default=0.0
        A split must gain more than this: XGBoost's ``gamma``.
    reg_lambda : float or "auto" [1], default="auto"
        L2 penalty on leaf values.
    reg_alpha : float, default=0.0
        L1 penalty on leaf values.
    max_delta_step : float, None or "auto" [None], default="auto"
        The largest leaf value, before the learning rate. None or 0 is no limit.
    subsample : float or "auto" [1], default="auto"
        The chance that a row takes part in a tree.
    colsample_bytree : float or "auto" [1], default="auto"
        The share of the columns that a tree may use.
    colsample_bynode : float or "auto" [1], default="auto"
        The share of the tree's columns that a node may use.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        Category and text columns are categorical. A mask, positions or names add numeric columns
        to them; None allows no categorical column.
    min_level_count : int or "auto" [2], default="auto"
        In a column of more than 32 levels, a level with fewer rows than this counts as missing.
    early_stopping : bool or "auto" [on only with `X_val`], default="auto"
        Stop when the validation loss stops falling, and keep the best round. Without `X_val`,
        rows are held out for it.
    validation_fraction : float or "auto" [0.1], default="auto"
        The share of the rows to hold out.
    n_iter_no_change : int or "auto" [10], default="auto"
        How many rounds to wait for a lower validation loss.
    tol : float, default=1e-7
        The least relative fall in the validation loss that counts.
    device : str, default="cpu"
        ``"cpu"``, ``"cuda"`` (the current GPU) or ``"cuda:N"``. The model is the same on each.
    n_jobs : int, default=None
        The most threads to use. None is the least of the cores available, ``OMP_NUM_THREADS``
        and ``NUMBA_NUM_THREADS``; -1 is all cores. The model does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds all sampling. None or a RandomState draws one seed for each fit.
    verbose : int, default=0
        If not zero, show a progress bar with the loss."""

TREE_ATTRIBUTES = """n_iter_ : int
        The rounds in the model.
    evals_result_ : dict
        ``{"train" | "validation": {loss: [its weighted mean after each round grown]}}``.
    best_score_ : float or None
        The model's validation loss if early stopping was on, else None.
    resolved_params_ : dict
        The parameters that shaped the model, with every ``"auto"`` decided.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total gain.
    n_features_in_ : int
        The columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all were text."""


def fill_docstring(**parts: str) -> Callable[[Class], Class]:
    """Replace each `$name` in a class's docstring."""

    def fill(cls: Class) -> Class:
        text = inspect.cleandoc(cls.__doc__ or "")
        for name, part in parts.items():
            text = text.replace(f"${name}", part.replace("\n    ", "\n"))
        cls.__doc__ = text
        return cls

    return fill
