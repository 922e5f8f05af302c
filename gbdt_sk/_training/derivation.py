"""Giving a fold its derived columns. They are fitted once, and serve all of its splits."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from gbdt_sk._backends import Backend
from gbdt_sk._data.inference import declared_categories, listed_columns
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.sentences import find_sentences
from gbdt_sk._features.arithmetic import DAYS_BETWEEN, Arithmetic, RelativeValue, fit_relative_value
from gbdt_sk._features.category_sums import Folds, choose_folds
from gbdt_sk._features.dates import fit_date_parts
from gbdt_sk._features.derived import Derivation, DerivedColumns, DerivedTable
from gbdt_sk._features.text import fit_text_scores
from gbdt_sk._model.widening import with_schema
from gbdt_sk._training.constraints import make_constraints
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.holdout import RowSplit
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import DATES, TEXT, TreeSettings
from gbdt_sk._utils import FloatArray

_MAX_PAIRED_DATES, _N_TEXT_FOLDS = 8, 5
_WITHOUT_TEXT = 'derived_features=["dates", "arithmetic"], and without text_features'
_NO_WARM_START = (
    "partial_fit and warm_start cannot be used with text columns, since their scores have seen the "
    f"labels. Fit with {_WITHOUT_TEXT}."
)


def choose_text_columns(
    request: FitRequest, kinds: Collection[str], warm_start: bool
) -> frozenset[int]:
    """Return the columns to read as free text, and warn of sentences that will not be."""
    train, source = request.train, request.train.source
    named = listed_columns("text_features", request.text_features, source)
    if request.warm_model:
        if named or any(each.kind == "text" for each in request.warm_model.schema.features):
            raise ValueError(_NO_WARM_START)
        return frozenset()
    taken = declared_categories(request.categorical_features, source) | source.monotonic_columns
    for position in sorted(named):
        if position in taken:
            raise ValueError(
                f"{source.label(position)} is in text_features, so it cannot also be in "
                "categorical_features or monotonic_cst."
            )
        is_array = source.matrix is not None or source.sparse is not None
        if is_array or not _may_be_text(request, position):
            raise ValueError(f"text_features has {source.label(position)}, which holds no text.")
    found = find_sentences(train, taken | named)
    if TEXT in kinds and request.text_features is None:
        named, found = set(found), []
    if named and warm_start:
        raise ValueError(_NO_WARM_START)
    if named and train.all_rows.is_distributed:
        raise ValueError(
            f"On several workers, {source.label(min(named))} cannot be read as text. Fit with "
            f"{_WITHOUT_TEXT}."
        )
    for position in found:
        key = source.headers[position] if source.headers else position
        warn_user(
            f"Check {source.label(position)}: it holds sentences, but is treated as categorical, "
            f"so little is learnt from it. To learn from its words, pass text_features=[{key!r}], "
            'or use preset="best" without text_features. If it is meant as it is, list it in '
            "categorical_features."
        )
    return frozenset(named)


def _may_be_text(request: FitRequest, position: int) -> bool:
    """A file reader takes an empty column for numbers."""
    column = request.train.source.column(position)
    return column.content == "text" or not column.factors.values_in_use()


def derive(
    backend: Backend,
    request: FitRequest,
    settings: TreeSettings,
    fold: Fold,
    splits: Sequence[RowSplit] = (),
) -> Fold:
    """Add the scores of texts and the parts of dates or, in a warm start, the model's own."""
    if request.warm_model:
        earlier = with_schema(request.warm_model, fold.schema).pipeline.derived
        return _with_derivations(fold, earlier.derivations if earlier else ())
    derivations, out_of_fold, seed = list[Derivation](), {}, settings.random_state
    for index, column in enumerate(sorted(request.text_columns)):
        folds = _deal_text_folds(fold.train, seed, splits if isinstance(request.cv, list) else ())
        losses = request.losses(settings)
        scores, out_of_fold[index] = fit_text_scores(
            backend, fold.train, column, losses, folds, seed
        )
        derivations.append(scores)
    if DATES in (settings.derived_features or ()):
        derivations += _derive_dates(backend, request, fold)
    return _with_derivations(fold, derivations, out_of_fold)


def _deal_text_folds(data: EncodedData, seed: int, splits: Sequence[RowSplit]) -> Folds:
    """The rows that a user's split holds out share a fold, since they may be of one group."""
    folds = choose_folds(data, seed, _N_TEXT_FOLDS, 0)
    for index, split in enumerate(() if folds.is_ordered else splits):
        folds.of_row[split.held_out] = index % folds.size
    return folds


def _derive_dates(backend: Backend, request: FitRequest, fold: Fold) -> Iterator[Derivation]:
    constraints, features = make_constraints(request, fold.schema), enumerate(fold.schema.features)
    dates = [
        at for at, each in features if each.kind == "datetime" and not constraints.directions[at]
    ]
    for column in dates:
        fitted = fit_date_parts(backend, fold.train, column, request.train.source.time_zone(column))
        if fitted.parts:
            yield fitted
    if request.combines_columns:
        pairs = filter(constraints.may_combine, combinations(dates[:_MAX_PAIRED_DATES], 2))
        yield from (Arithmetic(each, DAYS_BETWEEN) for each in pairs)


def add_arithmetic(
    backend: Backend, fold: Fold, chosen: Sequence[Derivation], crosses: Sequence[tuple[int, int]]
) -> Fold:
    """Add these after the fold's other derived columns. Means are fitted on its own rows."""
    fitted = [
        fit_relative_value(backend, fold.train, fold.schema, each.columns)
        if isinstance(each, RelativeValue)
        else each
        for each in chosen
    ]
    return replace(
        _with_derivations(fold, fitted), crosses=tuple(crosses), arithmetic=tuple(fitted)
    )


def _with_derivations(
    fold: Fold, added: Sequence[Derivation], out_of_fold: dict[int, FloatArray] | None = None
) -> Fold:
    if not added:
        return fold
    earlier = fold.derived.derivations if fold.derived else ()
    step, parts = DerivedColumns(len(fold.schema.features), (*earlier, *added)), []
    for part in fold.parts:
        table, scores = part.table, out_of_fold if part is fold.train else None
        if isinstance(table, DerivedTable):
            table = DerivedTable.over(table.base, step, table.out_of_fold)
        else:
            table = DerivedTable.over(table, step, scores or {})
        parts.append(replace(part, table=table))
    return replace(fold, parts=parts)
