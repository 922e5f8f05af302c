"""The parts of the estimators' docstrings that they share."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=Callable[..., Any])

_PARTS = {
    "loss_shapes": """
    huber_delta : float, list of float or "auto", default="auto"
        Where Huber's loss turns from squared to absolute; a list has one for each target.
        ``"auto"`` is about twice the target's median absolute deviation.
    tweedie_power : float, default=1.5
        Between 1, which would be Poisson, and 2, which would be gamma.
    expectile : float, default=0.5
        For ``loss="expectile"``: the weight of errors where the target is the higher, while the
        others have the rest of 1. At 0.5 it is the squared error.""",
    "tree_parameters": """
    preset : {"accurate", "best", "plain"}, default="accurate"
        Decides what each ``"auto"`` becomes; see `resolved_params_`. ``"accurate"`` is a quick
        untuned recipe. ``"best"`` takes a few times as long: it derives columns, and sums several
        forests. Both may improve between releases. ``"plain"`` is the textbook booster, fixed for
        good at the values given in brackets here.
    n_estimators : int or "auto" [100], default="auto"
        The most rounds to grow. A whole number turns ``early_stopping="auto"`` off, unless
        `X_val` is given. With ``preset="best"`` and stopping, it limits each member.
    learning_rate : float or "auto" [0.1], default="auto"
        Multiplies every leaf value.
    max_depth : int, None or "auto" [6], default="auto"
        None is no limit, as is ``"auto"`` when `max_leaves` is a number.
    max_leaves : int, None or "auto" [None], default="auto"
        None is no limit, as is ``"auto"`` when `max_depth` is a number.
    grow_policy : str or "auto" ["depthwise"], default="auto"
        ``"depthwise"`` splits depth by depth, and ``"lossguide"`` always the leaf that gains most.
        ``"symmetric"`` gives a whole depth one split, to a depth of at most 10.
        ``"mixed"`` takes the last two in turn, its symmetric trees at most 6 deep.
    multi_strategy : {"auto", "one_output_per_tree", "multi_output_tree"}, default="auto"
        Whether each class, target or label gets a tree of its own in a round, as in the plain
        preset, or all share one tree that has a value for each in every leaf.
    small_tree_rounds : int or "auto" [0], default="auto"
        So many rounds at the start grow trees of at most 16 leaves.
    num_parallel_tree : int, default=1
        A round grows this many trees from the same gradients, each on its own sample of rows and
        columns, and adds their mean. One round at a `learning_rate` of 1 is a random forest.
    drop_rate : float, default=0.0
        DART's dropout: the share of the earlier rounds that are left out while a tree grows.
    linear_tree : bool, default=False
        Give each leaf a ridge model of the numeric columns that the way to it splits on, so that
        a trend goes on beyond the training rows.
    max_bin : int, default=256
        The most bins a column gets, from 3 to 65,536. One of them is for missing values.
    min_child_weight : float or "auto" [1], default="auto"
        The least sum of hessians in a leaf.
    min_samples_leaf : float or None, default=None
        The least weight in a leaf: a count of rows, if they have no weights.
    min_split_gain : float, default=0.0
        A split must gain more than this: XGBoost's ``gamma``.
    reg_lambda : float or "auto" [1], default="auto"
        L2 penalty on leaf values.
    reg_alpha : float, default=0.0
        L1 penalty on leaf values.
    max_delta_step : float, None or "auto" [None; 0.7 with a log link], default="auto"
        The largest leaf value, before the learning rate. None or 0 is no limit.
    subsample : float or "auto" [1], default="auto"
        The share of the rows that take part in a tree.
    sampling_method : {"auto", "uniform", "gradient_based"} ["uniform"], default="auto"
        ``"gradient_based"`` prefers rows with large gradients, and weights them to make up for it.
        That sample only chooses the splits: all rows give the leaves their values.
    colsample_bytree : float or "auto" [1], default="auto"
        The share of the columns that a tree may use.
    colsample_bylevel : float, default=1.0
        The share of the tree's columns that the nodes at one depth may use.
    colsample_bynode : float or "auto" [1], default="auto"
        The share of its depth's columns that a node may use.
    random_cuts : float or "auto" [0], default="auto"
        The chance that a node tries only four cuts of each numeric column, placed at random.
    $categorical_features
    max_cat_threshold : int or None, default=None
        A split between categories has at most this many of the node's on one of its sides.
    max_cat_to_onehot : int or None, default=None
        A column of fewer categories than this splits off one at a time. The next three parameters
        then do not apply to it.
    min_data_per_group : float or None, default=None
        The least weight on each side of a split between categories.
    cat_smooth : float, default=0.0
        Added to each category's hessian when they are ordered for a split. Those with less weight
        than this in the node all take the node's own place in that order.
    cat_l2 : float, default=0.0
        Added to `reg_lambda` for the children of a split between categories.
    text_features : array-like or None, default=None
        The columns of free text, as names, positions or a mask. They are read by their words,
        whatever `derived_features` says. None leaves the choice to that.
    derived_features : list of str, None or "auto" [None], default="auto"
        Further inputs for the trees: ``"dates"`` (their parts and differences), ``"text"`` (scores
        of the columns that hold sentences) and ``"arithmetic"`` (of pairs of columns, where it
        helps on held-out rows). ``"auto"`` is all three with ``preset="best"``, and else none.
    min_level_count : int or "auto" [2], default="auto"
        In a column of more than 32 categories, one with fewer rows than this counts as missing.
    target_encoding_above : int, None or "auto" [None], default="auto"
        A column of more categories than this is read as their counts and their cross-fitted effects
        on the target. None encodes no column.
    target_encoding_pairs : int or "auto" [0], default="auto"
        The most pairs of those columns whose combined categories are encoded too.
    target_encoding_joint : bool or "auto" [False], default="auto"
        Whether the trees also read each category's effect net of all other columns', and their sum.
    target_encoding_copies : int or "auto" [1], default="auto"
        If a column is encoded, the trees train on this many copies of each row, each cross-fitted
        in other folds. The copies share the row's weight.
    monotonic_cst : array-like or dict, default=None
        For each column 1 (the prediction never falls as it rises), -1 (never rises) or 0; or a
        dict from some columns' names or positions to those. Not for more than two classes.
    interaction_cst : {"pairwise", "no_interactions"} or list of lists, default=None
        Groups of columns, by name or position. A path from root to leaf uses the columns of one
        group only. Columns in no group form one more.
    $stopping
    cv : int, splitter or iterable of (train, test) positions, default=None
        The splits to stop on, by their pooled loss. It turns ``early_stopping="auto"`` and
        ``refit="auto"`` on. None lets the preset choose.
    tol : float, default=1e-7
        The least relative fall in the validation loss that counts.
    refit : bool or "auto" [False], default="auto"
        After early stopping, fit again on all rows, those of `X_val` too, for as many more rounds
        as there are more rows. False with `cv` keeps the mean of the folds' models.
    refit_stride : int or "auto" [1], default="auto"
        Before a refit, stop with steps this many times as long, each standing for so many rounds.
    refit_shrink : bool or "auto" [False], default="auto"
        Scale the refitted trees by the factor, from 0.7 to 1, that was best on the held-out rows.
    $watching
    warm_start : bool, default=False
        Add rounds to the fitted model, with the first fit's seed, classes and ``"auto"`` choices.
        `n_estimators` is then the total. On changed rows the new trees learn as in `partial_fit`,
        except in the plain preset.""",
    "linear_parameters": """
    n_estimators : int or "auto" [1000 more], default="auto"
        The most rounds to run. A round is one pass of coordinate descent.
    learning_rate : float, None or "auto" [None], default="auto"
        Shrinks each coordinate's step; at most 1. None takes whole steps, and follows each pass
        with Newton steps or an extrapolation, which converges in far fewer rounds.
    reg_alpha : float, default=0.0
        L1 penalty on the coefficients, in the columns' own units.
    reg_lambda : float or "auto" [0; 1e-4 for log loss, 1e-6 with a log link], default="auto"
        L2 penalty on the coefficients, in the columns' own units.
    feature_selector : {"cyclic", "shuffle", "greedy", "thrifty"}, default="cyclic"
        The order of a pass: as given; at random; always the coordinate that gains most; or by
        their gains at the start of the pass.
    top_k : int, default=None
        How many steps ``"greedy"`` and ``"thrifty"`` take in a pass, for each output. None or 0
        is as many as there are coefficients. The other selectors ignore it.
    $categorical_features
    $stopping
    tol : float, default=1e-7
        The fit has converged when a round lowers the objective by less than this share of it.
        0 runs every round.
    $watching
    warm_start : bool, default=False
        Go on from the fitted coefficients, with the first fit's classes and seed.
        `n_estimators` is then the total.""",
    "categorical_features": """
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        Category and text columns are categorical. A mask, positions or names add numeric columns
        to them; None allows no categorical column.""",
    "stopping": """
    early_stopping : bool or "auto" [on only with `X_val`], default="auto"
        Stop when the validation loss stops falling, and keep the best round. Without `X_val`,
        rows are held out for it.
    validation_fraction : float or "auto" [0.1], default="auto"
        The share of the rows to hold out.
    n_iter_no_change : int or "auto" [10], default="auto"
        How many rounds to wait for a lower validation loss.""",
    "watching": """
    eval_metric : str, callable or list, default=None
        What to record after each round; the first decides stopping. None is the loss. Names are
        the losses, ``"rmse"``, ``"mae"``, ``"error_rate"``, ``"roc_auc"``, ``"average_precision"``,
        ``"ndcg@K"``, and scikit-learn's scorers. A function ``(y, prediction) -> float`` is
        minimised, unless its name ends in ``_score``.
    callbacks : list, default=None
        See `gbdt_sk.callbacks`.""",
    "context_parameters": """
    device : str, default="cpu"
        ``"cpu"``, ``"cuda"`` (the current GPU) or ``"cuda:N"``.
    n_jobs : int, default=None
        The most threads to use. None is the least of the cores available, ``OMP_NUM_THREADS``
        and ``NUMBA_NUM_THREADS``; -1 is all cores. The model does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds all sampling. None or a RandomState draws one seed for each fit.
    verbose : int, default=0
        If not zero, show a progress bar with the loss.""",
    "fit_data": """
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        Numbers, categories, text and times, with or without missing values.
        With ``device="cuda"``, a GPU array is read in place. A sparse matrix stays sparse.
        An Arrow dataset or a polars lazy frame is read in batches, and the other arguments may
        then name its columns.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, or the class labels. Several labels are columns of 0 and 1.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights act as repeats of the rows; zero removes a row.""",
    "batch_data": """
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
    classes : array-like of shape (n_classes,), default=None
        For a classifier whose first batch may lack some: the labels of all batches.
    sample_weight : array-like of shape (n_samples,), default=None
    offset : array-like, default=None""",
    "groups": """
    groups : array-like of shape (n_samples,), default=None
        An id for each row's person, site or other unit, where new rows will be of new units. No
        group is then on both sides of a holdout, or of a target statistic.""",
    "fit_options": """
    X_val : array-like or data frame of shape (n_val, n_features), default=None
        Rows to score after each round. They stop the fit unless ``early_stopping=False``.
        Of a list of tables, the last does that, and the others are only recorded. The other
        ``_val`` arguments are then lists too.
    y_val : array-like of shape (n_val,), default=None
        The targets of `X_val`.
    sample_weight_val : array-like of shape (n_val,), default=None
        The weights of `X_val`.
    offset : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        Added to the raw scores: the log of the exposure for Poisson, or another model's raw
        scores. Pass it when predicting, too.
    offset_val : array-like of shape (n_val,) or (n_val, n_outputs), default=None
        The offset of `X_val`.""",
    "class_weight": """
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each row, validation rows too, by its label's.
        ``"balanced"`` gives every class the same total weight.""",
    "classes": """
    classes_ : ndarray of shape (n_classes,)
        The labels of the rows of positive `sample_weight`, sorted. With several labels, a row
        of ``[0, 1]`` for each.""",
    "tree_attributes": """
    oof_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Only with `cv`: what the folds predicted for the rows that they held out, as `predict` or
        `predict_proba` gives it. NaN in a row that none held out. `save_model` leaves it out.""",
    "linear_attributes": """
    coef_names_ : ndarray of shape (n_terms,)
        The name of each coefficient: a column's, or ``"column=category"``.""",
    "attributes": """
    n_iter_ : int
        The rounds in the model.
    evals_result_ : dict
        ``{"train" | "validation": {metric: [its value after each round grown]}}``. After a
        refit, this and `best_score_` describe the stopping run, pooled over its folds. Validation
        sets before the last are ``"validation_0"``, ``"validation_1"``, and so on.
    best_score_ : float or None
        The model's first metric on the validation rows if early stopping was on, else None.
    resolved_params_ : dict
        The parameters that shaped the model, with every ``"auto"`` decided.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the trees' total gain, or of the coefficients' total size.
    n_features_in_ : int
        The columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all were text.""",
}


def _fill(text: str) -> str:
    return re.sub(r"\$(\w+)", lambda match: _fill(_PARTS[match[1]]), inspect.cleandoc(text))


def fill_docstring(cls: Class) -> Class:
    """Replace each `$name` in a docstring."""
    cls.__doc__ = _fill(cls.__doc__ or "")
    return cls
