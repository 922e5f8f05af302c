"""The parameters that several estimators share, each with its type and default, written once."""

import inspect
from dataclasses import make_dataclass
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform

import numpy as np

Class = TypeVar("Class", bound=type)
Auto: TypeAlias = Literal["auto"]


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Write an `__init__` that stores the class's annotated attributes, and then its bases'.

    The class does not become a dataclass, which Dask would take apart and rebuild unfitted.
    """
    own = {name: kind for name, kind in inspect.get_annotations(cls).items() if name[0] != "_"}
    cls._declared = [(name, kind, vars(cls)[name]) for name, kind in own.items()]  # type: ignore[attr-defined]
    for name in own:
        delattr(cls, name)
    declared = [each for base in cls.__mro__ for each in vars(base).get("_declared", [])]
    cls.__init__ = vars(make_dataclass(cls.__name__, declared, kw_only=True))["__init__"]  # type: ignore[misc]
    return cls


@with_parameters
class TreeParameters:
    """Those of the estimators of trees."""

    preset: str = "accurate"
    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    max_depth: int | Auto | None = "auto"
    max_leaves: int | Auto | None = "auto"
    grow_policy: str = "auto"
    small_tree_rounds: int | Auto = "auto"
    max_bin: int = 256
    min_child_weight: float | Auto = "auto"
    min_samples_leaf: float | None = None
    min_split_gain: float = 0.0
    reg_lambda: float | Auto = "auto"
    reg_alpha: float = 0.0
    max_delta_step: float | Auto | None = "auto"
    subsample: float | Auto = "auto"
    colsample_bytree: float | Auto = "auto"
    colsample_bynode: float | Auto = "auto"
    random_cuts: float | Auto = "auto"
    categorical_features: Any = "from_dtype"
    min_level_count: int | Auto = "auto"
    target_encoding_above: int | Auto | None = "auto"
    target_encoding_pairs: int | Auto = "auto"
    target_encoding_joint: bool | Auto = "auto"
    target_encoding_copies: int | Auto = "auto"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    n_iter_no_change: int | Auto = "auto"
    tol: float = 1e-7
    refit: bool | Auto = "auto"
    refit_stride: int | Auto = "auto"
    refit_shrink: bool | Auto = "auto"


@with_parameters
class LinearParameters:
    """Those of the linear estimators."""

    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto | None = "auto"
    reg_alpha: float = 0.0
    reg_lambda: float | Auto = "auto"
    feature_selector: str = "cyclic"
    top_k: int | None = None
    categorical_features: Any = "from_dtype"
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    n_iter_no_change: int | Auto = "auto"
    tol: float = 1e-7


@with_parameters
class CommonParameters:
    """Those of every estimator."""

    eval_metric: Any = None
    callbacks: Any = None
    warm_start: bool = False
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: int = 0
