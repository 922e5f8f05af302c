"""A fit's parameters with every "auto" decided. The estimators' docstrings describe each."""

from dataclasses import dataclass
from typing import Any, Self

from gbdt_sk._losses import LossSettings

SCALAR_LEAVES, VECTOR_LEAVES = "one_output_per_tree", "multi_output_tree"
UNIFORM, GRADIENT_BASED = "uniform", "gradient_based"
DATES, TEXT, ARITHMETIC = DERIVED_KINDS = "dates", "text", "arithmetic"

# Forests in earlier format versions were fitted before these existed, and so as if with these.
LATER_PARAMETERS = {
    "target_encoding_joint": False,
    "target_encoding_copies": 1,
    "small_tree_rounds": 0,
    "random_cuts": 0.0,
    "target_encoding_above": None,
    "target_encoding_pairs": 0,
    "refit": False,
    "refit_stride": 1,
    "refit_shrink": False,
    "multi_strategy": SCALAR_LEAVES,
    "sampling_method": UNIFORM,
    "derived_features": None,
    "colsample_bylevel": 1.0,
    "max_cat_threshold": None,
    "max_cat_to_onehot": None,
    "min_data_per_group": None,
    "cat_smooth": 0.0,
    "cat_l2": 0.0,
    "expectile": 0.5,
    "num_parallel_tree": 1,
    "drop_rate": 0.0,
    "linear_tree": False,
}


def has_vector_leaves(multi_strategy: str, n_outputs: int) -> bool:
    return multi_strategy == VECTOR_LEAVES and n_outputs > 1


@dataclass(frozen=True, kw_only=True)
class Settings(LossSettings):
    """What the boosting loop reads, for trees and linear models alike."""

    n_estimators: int
    learning_rate: float | None
    reg_lambda: float
    reg_alpha: float
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    tol: float
    random_state: int
    names: tuple[str, ...]  # of the parameters that the estimator has, in its order

    @classmethod
    def of(cls, resolved: dict[str, Any]) -> Self:
        return cls(**resolved, names=tuple(resolved))

    def as_params(self) -> dict[str, Any]:
        """Return `resolved_params_`."""
        return {name: getattr(self, name) for name in self.names}


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Settings):
    """The settings of a forest."""

    preset: str
    learning_rate: float
    max_depth: int | None
    max_leaves: int | None
    grow_policy: str
    multi_strategy: str
    small_tree_rounds: int
    num_parallel_tree: int
    drop_rate: float
    linear_tree: bool
    max_bin: int
    min_child_weight: float
    min_samples_leaf: float | None
    min_split_gain: float
    max_delta_step: float | None
    subsample: float
    sampling_method: str
    colsample_bytree: float
    colsample_bylevel: float
    colsample_bynode: float
    random_cuts: float
    max_cat_threshold: int | None
    max_cat_to_onehot: int | None
    min_data_per_group: float | None
    cat_smooth: float
    cat_l2: float
    min_level_count: int
    target_encoding_above: int | None
    target_encoding_pairs: int
    target_encoding_joint: bool
    target_encoding_copies: int
    derived_features: list[str] | None
    refit: bool
    refit_stride: int
    refit_shrink: bool

    @property
    def has_symmetric_trees(self) -> bool:
        return self.grow_policy in ("symmetric", "mixed")

    @property
    def highest_least_weight(self) -> float | None:
        """Of the limits on the weight of a child, or of a category."""
        return (
            max(self.min_samples_leaf or 0, self.min_data_per_group or 0, self.cat_smooth) or None
        )

    @property
    def samples_by_gradient(self) -> bool:
        """A quantile's gradients tell nothing by their size, so its sample is uniform."""
        is_asked = self.sampling_method == GRADIENT_BASED and self.subsample < 1.0
        return is_asked and not self.loss_type.has_quantile_leaves


@dataclass(frozen=True, kw_only=True)
class LinearSettings(Settings):
    """The settings of a linear model."""

    feature_selector: str
    top_k: int | None
