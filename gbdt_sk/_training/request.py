"""What an estimator asks to have fitted, apart from the parameters that become `Settings`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from gbdt_sk._backends import Backend
from gbdt_sk._data.labelled import CheckedData, EncodedData
from gbdt_sk._data.messages import warn_user
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._losses import LossSettings
from gbdt_sk._losses.base import SURVIVAL, Loss
from gbdt_sk._losses.custom import CustomLoss
from gbdt_sk._losses.responses import Responses, count_outputs
from gbdt_sk._model.fitted import Model
from gbdt_sk._peers import RowPartition
from gbdt_sk._training.settings import Settings
from gbdt_sk._training.state import ProgressStore
from gbdt_sk._utils import AnyArray
from gbdt_sk.callbacks import Callback

# Is told of the training rows and of each validation set. It may ask for each round's scores.
ScoreObserver: TypeAlias = Callable[
    [Backend, LossSettings, Responses, list[EncodedData]], Callable[[list[Any]], None] | None
]


def is_schedule(callback: Any) -> bool:
    """Whether a callback sets the learning rate."""
    own = getattr(type(callback), "learning_rate", None)
    return isinstance(callback, Callback) and own is not Callback.learning_rate


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    """The checked rows, and the arguments that are objects or that name columns."""

    train: CheckedData
    given_rows: RowPartition  # of X, with the rows of weight zero
    validation: CheckedData | None  # the user's own
    classes: AnyArray | None
    signed_targets: tuple[int, ...]  # see `Model`
    categorical_features: Any
    text_features: Any
    monotonic_cst: Any
    interaction_cst: Any
    estimator_name: str
    verbose: int
    warm_model: Model | None  # what `warm_start` goes on from
    is_batch: bool = False  # of `partial_fit`, which adds `n_estimators` rounds
    has_new_rows: bool = False  # the new rounds learn cuts, categories and effects of their own
    custom_loss: Callable[..., Any] | None
    eval_metrics: list[Any]
    callbacks: list[Any]
    is_seed_drawn: bool
    started: float  # by `time.monotonic`
    # A number of folds, or the masks of the rows that the user's splits train on and hold out.
    cv: int | list[Any] | None = None
    given_groups: AnyArray | None = None  # the user's; `train.groups` also marks copies
    # The default preset's version, which a resumed checkpoint keeps. It is 0 in the plain preset.
    recipe: int = 0
    bin_rows: int = 0  # see `CutRules`. Zero unless the table is wide and mostly zeros
    rows_recur: bool = False  # a few have copies, so new rows will equal training rows too
    weights_are_rows: bool = False  # whole weights count as repeats wherever rows are counted
    store: ProgressStore | None = None  # a Dask client's, or a `Checkpoint` callback's file
    text_columns: frozenset[int] = frozenset()
    combines_columns: bool = True  # whether a derived column may be made of two
    n_scores: int = 1  # see `Loss`
    title: str = ""  # of the progress bar
    watched: tuple[CheckedData, ...] = ()  # further validation sets, which are only measured
    observer: ScoreObserver | None = None
    keeps_errors: bool = True  # of held-out rows, for intervals
    follows_lightgbm: bool = False  # see `follow_lightgbm`
    base_score: float | None = None  # of every output, in place of the best constants

    @property
    def estimator_kind(self) -> str:
        if self.train.queries is not None:
            return "ranker"
        if self.train.upper_bounds is not None:
            return SURVIVAL
        return "regressor" if self.classes is None else "classifier"

    @property
    def guards_rows(self) -> bool:
        """Whether to look for copies, stop on folds and drop lone categories."""
        return self.recipe >= 4

    @property
    def has_groups(self) -> bool:
        return self.given_groups is not None

    @property
    def is_ordered(self) -> bool:
        """Whether the splits of `cv` show an order in time."""
        return self.train.times is not None

    @property
    def n_warm_rounds(self) -> int:
        return self.warm_model.core.n_rounds if self.warm_model else 0

    @property
    def has_schedule(self) -> bool:
        return any(map(is_schedule, self.callbacks))

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_targets(self) -> int | None:
        targets = self.train.targets
        return targets.shape[1] if targets.ndim == 2 else None

    @property
    def n_outputs(self) -> int:
        return count_outputs(self.classes, self.n_targets, self.n_scores)

    def chooses_holdout(self, settings: Settings) -> bool:
        """Whether rows are held out with no word from the user on how."""
        is_told = self.validation is not None or self.cv is not None or self.has_groups
        return settings.early_stopping and not is_told

    def losses(self, settings: LossSettings) -> list[Loss]:
        """Return the loss of each head."""
        if self.custom_loss:
            return [CustomLoss(0.0, self.n_classes, self.custom_loss, self.n_outputs)]
        return settings.make_losses(self.n_classes, self.n_targets)

    def finished_model(self, settings: Settings) -> Model | None:
        """Check that a warm start can go on. Return its model if that leaves no round to run."""
        if self.warm_model is None:
            return None
        if self.warm_model.n_targets != self.n_targets:
            raise ValueError("With warm_start, y must have as many columns as in the first fit.")
        if self.warm_model.has_offset != (self.train.offsets is not None):
            raise ValueError(
                "With warm_start, offset must be given if, and only if, the first fit had one."
            )
        if settings.n_estimators < self.n_warm_rounds:
            raise ValueError(
                f"With warm_start, n_estimators ({settings.n_estimators}) is the total, so it must "
                f"be at least the {self.n_warm_rounds} rounds that the model has."
            )
        if settings.n_estimators > self.n_warm_rounds:
            return None
        warn_user("With warm_start, n_estimators is the total: no round is left to run.")
        return self.warm_model

    def model_template(self, pipeline: FeaturePipeline, settings: Settings) -> Callable[..., Model]:
        """Return a `Model` that lacks only its core, its history and its best score."""
        return partial(
            Model,
            pipeline=pipeline,
            classes=self.classes,
            n_targets=self.n_targets,
            signed_targets=self.signed_targets,
            has_offset=self.train.offsets is not None,
            has_queries=self.train.queries is not None and bool(self.train.queries.any()),
            resolved_params=settings.as_params(),
        )
