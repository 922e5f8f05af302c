"""Class labels and class weights."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from gbdt_sk._data.labelled import CheckedData
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.scalars import content_of_type, to_category
from gbdt_sk._data.targets import check_heaviest, text_hint
from gbdt_sk._data.weights import count_labels
from gbdt_sk._estimators.parameters import CLASS_WEIGHT
from gbdt_sk._model.document import MAX_LABEL_CHARACTERS, TIME_TYPES, has_decimals
from gbdt_sk._model.fitted import MAX_CLASSES
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array

_MANY_CLASSES = 50


def find_classes(data: CheckedData) -> tuple[AnyArray, CheckedData]:
    """Return the sorted labels, and the rows with each label's position as the target."""
    classes, positions = _factorise(data, "y")
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, among its rows of positive weight. "
            "A classifier needs at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}.")
    are_numbers = classes.dtype.kind in "iuf" or has_decimals(classes)
    if len(classes) > max(_MANY_CLASSES, data.n_rows / 2) and are_numbers:
        warn_user(
            f"y has {len(classes):,} classes in {data.n_rows:,} rows. If its numbers "
            "are amounts, use a regressor."
        )
    if classes.dtype.kind in "USO" and not has_decimals(classes):
        if len(classes) * max(map(len, classes)) > MAX_LABEL_CHARACTERS:
            raise ValueError("The labels in y are too long to be class names.")
        classes = np.array(classes.tolist(), classes.dtype.kind)  # as narrow as a loaded model's
    return classes, replace(data, targets=positions.astype(np.uint16, copy=False))


def declare_classes(given: Any, known: AnyArray | None, data: CheckedData) -> AnyArray:
    """Return the sorted labels of `partial_fit`'s argument, which must be any that are `known`."""
    labels = np.asarray(given)
    if labels.ndim != 1 or len(set(labels.tolist())) < 2:
        raise ValueError(f"classes must be a list of at least two labels; got {quote(given)}.")
    classes, _ = find_classes(replace(data, targets=labels, label_type=None))
    if known is not None and [*map(_key, classes)] != [*map(_key, known)]:
        raise ValueError(f"classes must be those of the first fit, {known[:10].tolist()}.")
    return classes if known is None else known


def read_indicators(data: CheckedData, name: str) -> tuple[AnyArray, CheckedData]:
    """Return 0 and 1 in the type of a 2-D y, and the rows with those as targets."""
    y = data.targets
    y = _as_typed_labels(y.ravel(), name).reshape(y.shape) if y.dtype.kind == "O" else y
    if y.dtype.kind not in "biuf" or not ((y == 0) | (y == 1)).all():
        raise ValueError(
            f"Unknown label type: {name} has several columns, so it must be multi-label, with only "
            "0 and 1. For several targets of other labels, use MultiOutputClassifier."
        )
    own = _portable(y.dtype) if len(y) else np.dtype(np.bool_)
    dtype = np.result_type(*data.all_rows.peers.gather(own))
    return np.array([0, 1], dtype), replace(data, targets=y.astype(np.uint16))


def match_classes(data: CheckedData, classes: AnyArray) -> CheckedData:
    """Give validation rows their labels' positions, leaving out labels that training lacks."""
    targets, unknown = _positions_in(classes, data, "y_val")
    if not data.source.largest(targets + 1.0) > 0:
        raise ValueError(
            f"No label of y_val is among those of y: y_val has {unknown}, and y has "
            f"{classes[:10].tolist()}."
        )
    if unknown:
        warn_user(f"y_val has labels that y lacks, {unknown}. Their rows are not scored.")
    return replace(data, targets=targets.astype(np.uint16)).where(targets >= 0)


def keep_classes(data: CheckedData, classes: AnyArray, caller: str) -> CheckedData:
    """Give later rows their labels' positions among the first fit's classes."""
    targets, unknown = _positions_in(classes, data, "y")
    if unknown:
        advice = " Give its first call all of them, as classes=." * (caller == "partial_fit")
        raise ValueError(
            f"{caller} cannot add classes, but y has the new labels {unknown}.{advice}"
        )
    return replace(data, targets=targets.astype(np.uint16))


def _positions_in(classes: AnyArray, data: CheckedData, name: str) -> tuple[Int64Array, list[Any]]:
    """Return each label's position, or -1, and some of the labels that have none."""
    labels, positions = _factorise(data, name)
    known = {_key(label): position for position, label in enumerate(classes)}
    lookup = np.array([known.get(_key(label), -1) for label in labels])
    return lookup[positions], labels[lookup < 0][:10].tolist()


def _key(label: Any) -> Any:
    """Return a label as it is compared. A Decimal refuses to be compared with NumPy's integers."""
    return to_category(label) if content_of_type(type(label)) == "number" else label


def _factorise(data: CheckedData, name: str) -> tuple[AnyArray, AnyArray]:
    """Return the sorted labels of every process's rows, and each row's position among them."""
    y, peers = data.targets, data.all_rows.peers
    try:
        own, positions = _factorise_here(y, name) if len(y) else (y, np.empty(0, np.intp))
    except ValueError as error:
        raise ValueError(f"{error}{text_hint(y, data.source)}") from None
    if data.label_type is not None:
        own = own.astype(data.label_type)
    if peers.count == 1:
        return own, positions
    lists = peers.gather(own)
    labels, places = _factorise_here(np.concatenate([each for each in lists if len(each)]), name)
    return labels, places[sum(map(len, lists[: peers.rank])) :][positions]


def _factorise_here(y: AnyArray, name: str) -> tuple[AnyArray, AnyArray]:
    if y.dtype.kind in "OT":
        y = y.astype(object, copy=False)
        if all(issubclass(kind, str) for kind in set(map(type, y))):
            position = {str(label): index for index, label in enumerate(sorted(set(y)))}
            return np.array(list(position), object), np.array([position[label] for label in y])
        y = _as_typed_labels(y, name)
        if has_decimals(y):
            return np.unique(y, return_inverse=True)
    if y.dtype.kind not in "biufUS" and y.dtype.name not in TIME_TYPES:
        raise ValueError(f"Unknown label type: {name} has dtype {y.dtype}.")
    if y.dtype.kind == "f" and (y != np.floor(y)).any():
        raise ValueError(
            f"Unknown label type: {name} is continuous, but a classifier expects discrete "
            "classes. Maybe you want a regressor."
        )
    dtype = _portable(y.dtype)
    if y.dtype.kind in "biuf" and y.min() >= 0 and (last := int(y.max())) < MAX_CLASSES:
        codes = y.astype(np.uint16)  # counting is much faster than sorting
        is_present = count_labels(codes, last + 1) > 0
        positions = codes if is_present.all() else (np.cumsum(is_present) - 1)[codes]
        return np.flatnonzero(is_present).astype(dtype), positions
    return np.unique(y.astype(dtype, copy=False), return_inverse=True)


def _portable(dtype: np.dtype) -> np.dtype:
    """Return the nearest type that a model file can hold."""
    return np.dtype(np.float64) if dtype.char == "g" else dtype.newbyteorder("=")


def _as_typed_labels(y: AnyArray, name: str) -> AnyArray:
    """Turn Python objects into numbers or bytes. Only decimals with fractions stay objects."""
    kinds = set(map(type, y))
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        return np.array(y.tolist())
    if all(content_of_type(kind) == "number" for kind in kinds):  # such as Decimal
        typed = np.array([to_category(label) for label in y])
        if typed.dtype.kind == "U":
            raise ValueError(f"Input {name} contains infinity.")
        if typed.dtype.kind == "f" and kinds <= {Decimal, int}:  # exact, and so not continuous
            return np.array([Decimal(f"{Decimal(label).normalize():f}") for label in y], object)
        return typed
    if kinds == {bytes}:
        return y.astype(bytes)
    raise ValueError(
        f"Unknown label type: {name} holds {', '.join(sorted(kind.__name__ for kind in kinds))}. "
        "Labels must be all text or all numbers."
    )


def as_scored_labels(y: Any, predicted: AnyArray) -> tuple[Any, AnyArray]:
    """Return both in types that scikit-learn's metrics take. They refuse numbers as objects."""
    labels = np.asarray(y)
    kinds = set(map(type, labels.flat)) if labels.dtype.kind == "O" else set()
    if kinds and all(content_of_type(kind) == "number" for kind in kinds):
        y = labels = _as_typed_labels(labels.ravel(), "y").reshape(labels.shape)
    if not (has_decimals(labels) or has_decimals(predicted)):
        return y, predicted
    as_text = np.vectorize(lambda label: str(_key(label)), [object])
    return as_text(labels), as_text(predicted)


def check_class_weight(class_weight: Any) -> Any:
    if isinstance(class_weight, Mapping):
        check = CLASS_WEIGHT.check
        return {key: check(f"class_weight[{key!r}]", value) for key, value in class_weight.items()}
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    raise ValueError(f'class_weight must be None, "balanced" or a dict; got {class_weight!r}.')


def weights_of_classes(class_weight: Any, classes: AnyArray, train: CheckedData) -> FloatArray:
    """Return the weight that `class_weight` gives each class."""
    if class_weight == "balanced":
        totals = train.class_totals(len(classes))
        return np.asarray(totals.sum() / np.maximum(totals, 1) / len(classes))
    present = set(map(_key, classes))
    class_weight = {_key(label): weight for label, weight in class_weight.items()}
    unknown = [label for label in class_weight if label not in present]
    if unknown and not present <= class_weight.keys():
        problem = f"class_weight has {unknown}, but the labels of y are {classes[:10].tolist()}."
        if any(isinstance(label, str) != isinstance(classes[0], str) for label in unknown):
            raise ValueError(problem)
        warn_user(problem)  # a slip, or a rare class that only this fold lacks
    return np.array([class_weight.get(_key(label), 1.0) for label in classes])


def apply_class_weights(data: CheckedData, of_class: FloatArray) -> CheckedData:
    weights = of_class[data.targets.astype(np.intp)]
    if data.weights is not None:
        with np.errstate(over="ignore"):
            weights *= data.weights
    check_heaviest(weights, "class_weight", data.source)
    return replace(data, weights=weights).where(weights > 0)
