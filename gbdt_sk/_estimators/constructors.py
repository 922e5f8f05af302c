"""The parameters that several estimators share, each with its type and default, written once."""

import inspect
from collections.abc import Sequence
from dataclasses import make_dataclass
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from gbdt_sk._estimators.foreign_names import checks_keywords
from gbdt_sk._estimators.parameters import Allowed, Auto
from gbdt_sk._training.presets import AUTO
from gbdt_sk._training.settings import (
    DERIVED_KINDS,
    GRADIENT_BASED,
    SCALAR_LEAVES,
    UNIFORM,
    VECTOR_LEAVES,
)

Class = TypeVar("Class", bound=type)


class _Parameter(NamedTuple):
    """A default, and the arguments of `Allowed.of`."""

    default: Any
    limits: dict[str, Any]


def parameter(default: Any, **limits: Any) -> Any:
    """Declare a parameter that becomes one of the `Settings`. Its annotation is checked."""
    return _Parameter(default, limits)


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Write an `__init__` that stores the class's annotated attributes, and then its bases'.

    The class does not become a dataclass, which Dask would take apart and rebuild unfitted.
    """
    target: Any = cls
    target._declared = []
    for name, kind in inspect.get_annotations(cls).items():
        value = getattr(cls, name)
        default, limits = value if type(value) is _Parameter else (value, None)
        target._declared.append((name, kind, default, limits))
        delattr(cls, name)
    declared = [each for base in cls.__mro__ for each in vars(base).get("_declared", [])]
    fields = [each[:3] for each in declared]
    holder = make_dataclass(cls.__name__, fields, kw_only=True, eq=False, repr=False)
    target.__init__ = checks_keywords(vars(holder)["__init__"])
    checked = [each for each in declared if each[3] is not None]
    target._allowed = {name: Allowed.of(kind, **limits) for name, kind, _, limits in checked}
    return cls


@with_parameters
class TreeParameters:
    """Those of the estimators of trees."""

    preset: str = parameter("accurate", choices=("accurate", "best", "plain"))
    n_estimators: int | Auto = parameter("auto", low=1)
    learning_rate: float | Auto = parameter("auto", ends="()")
    max_depth: int | Auto | None = parameter("auto", low=1, hint=" None is no limit.")
    max_leaves: int | Auto | None = parameter("auto", low=2, hint=" None is no limit.")
    grow_policy: str = parameter(
        "auto", choices=(AUTO, "depthwise", "lossguide", "symmetric", "mixed")
    )
    multi_strategy: str = parameter("auto", choices=(AUTO, SCALAR_LEAVES, VECTOR_LEAVES))
    small_tree_rounds: int | Auto = parameter("auto")
    num_parallel_tree: int = parameter(1, low=1, high=100_000, ends="[]")
    drop_rate: float = parameter(0.0, high=1, ends="[]")
    linear_tree: bool = parameter(False)
    max_bin: int = parameter(256, low=3, high=65_536, ends="[]")
    min_child_weight: float | Auto = parameter("auto")
    min_samples_leaf: float | None = parameter(None, low=1e-100, high=1e100, ends="[]")
    min_split_gain: float = parameter(0.0)
    reg_lambda: float | Auto = parameter("auto")
    reg_alpha: float = parameter(0.0)
    max_delta_step: float | Auto | None = parameter("auto")
    subsample: float | Auto = parameter("auto", high=1, ends="(]")
    sampling_method: str = parameter("auto", choices=(AUTO, UNIFORM, GRADIENT_BASED))
    colsample_bytree: float | Auto = parameter("auto", high=1, ends="(]")
    colsample_bylevel: float = parameter(1.0, high=1, ends="(]")
    colsample_bynode: float | Auto = parameter("auto", high=1, ends="(]")
    random_cuts: float | Auto = parameter("auto", high=1, ends="[]")
    categorical_features: Any = "from_dtype"
    max_cat_threshold: int | None = parameter(None, low=1)
    max_cat_to_onehot: int | None = parameter(None)
    min_data_per_group: float | None = parameter(None, low=1e-100, high=1e100, ends="[]")
    cat_smooth: float = parameter(0.0)
    cat_l2: float = parameter(0.0)
    text_features: Any = None
    derived_features: Sequence[str] | Auto | None = parameter("auto", members=DERIVED_KINDS)
    min_level_count: int | Auto = parameter("auto", low=1)
    target_encoding_above: int | Auto | None = parameter("auto")
    target_encoding_pairs: int | Auto = parameter("auto")
    target_encoding_joint: bool | Auto = parameter("auto")
    target_encoding_copies: int | Auto = parameter("auto", low=1, high=16, ends="[]")
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping: bool | Auto = parameter("auto", hint=" The patience is n_iter_no_change.")
    validation_fraction: float | Auto = parameter("auto", high=1, ends="()")
    n_iter_no_change: int | Auto = parameter("auto", low=1)
    cv: Any = None
    tol: float = parameter(1e-7)
    refit: bool | Auto = parameter("auto")
    refit_stride: int | Auto = parameter("auto", low=1, high=100, ends="[]")
    refit_shrink: bool | Auto = parameter("auto")


@with_parameters
class LinearParameters:
    """Those of the linear estimators."""

    n_estimators: int | Auto = parameter("auto", low=1)
    learning_rate: float | Auto | None = parameter("auto", high=1, ends="(]")
    reg_alpha: float = parameter(0.0, high=1e100)
    reg_lambda: float | Auto = parameter("auto", high=1e100)
    feature_selector: str = parameter("cyclic", choices=("cyclic", "shuffle", "greedy", "thrifty"))
    top_k: int | None = parameter(None)
    categorical_features: Any = "from_dtype"
    early_stopping: bool | Auto = parameter("auto", hint=" The patience is n_iter_no_change.")
    validation_fraction: float | Auto = parameter("auto", high=1, ends="()")
    n_iter_no_change: int | Auto = parameter("auto", low=1)
    tol: float = parameter(1e-7)


@with_parameters
class CommonParameters:
    """Those of every estimator."""

    eval_metric: Any = None
    callbacks: Any = None
    warm_start: bool = parameter(False)
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: int = 0
