"""A model as a versioned document of plain values, for files and pickles alike.

docs/model-format.md is the specification. A released version must stay readable for good.
"""

import copy
import re
from decimal import Decimal
from typing import Any

import numpy as np

from gbdt_sk._losses import loss_types
from gbdt_sk._losses.responses import count_outputs
from gbdt_sk._model import columns, parts, summaries
from gbdt_sk._model.files import (
    FORMAT,
    FORMAT_VERSION,
    SCALARS,
    array,
    is_scalar,
    items,
    record,
    require,
)
from gbdt_sk._model.fitted import MAX_CLASSES, History, Linear, Model
from gbdt_sk._utils import AnyArray
from gbdt_sk._version import __version__
from gbdt_sk.exceptions import ModelFormatError

# NumPy pads every text label to the longest.
MAX_LABEL_CHARACTERS = 1 << 26

_MODEL_FIELDS = (
    *("feature_names", "other_names", "features", "classes", "n_targets", "target_names"),
    *("has_offset", "has_queries", "resolved_params", "history", "best_score"),
    *("derived", "statistics", "errors", "signed_targets", "baseline", "rows_digest"),
)
_NUMBER_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}
_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
TIME_TYPES = {f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in _TIME_UNITS}
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_PART = re.compile(r"train|validation(_[0-9]+)?")
_TEXT_TYPES = {"U": "str", "S": "bytes", "O": "object"}


def stamp(**fields: Any) -> dict[str, Any]:
    """Return a document: these fields under the format's name and version."""
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__, **fields}


def unstamp(document: Any, *fields: str) -> list[Any]:
    """Check a document's name and version, and return these fields in the current version."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelFormatError("This is not a gbdt_sk model.")
    version = document.get("format_version")
    require(type(version) is int and version >= 1, "format_version is not a positive integer")
    if document["format_version"] > FORMAT_VERSION:
        raise ModelFormatError(
            f"The model has format version {version}, which is newer than version "
            f"{FORMAT_VERSION} that gbdt_sk {__version__} reads. Upgrade gbdt-sk."
        )
    if isinstance(document.get("model"), dict):
        for migrate in _MIGRATIONS[document["format_version"] - 1 :]:
            document = document | {"model": migrate(document["model"])}
    values = record(document, "the document", "format", "format_version", "written_by", *fields)
    require(type(document["written_by"]) is str, "written_by is not text")
    return values[3:]


def _from_version_1(model: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model.get("linear"), dict):
        model = model | {"linear": model["linear"] | {"means": None}}
    return model | {"statistics": []}


def _from_version_2(model: dict[str, Any]) -> dict[str, Any]:
    statistics = model.get("statistics")
    if type(statistics) is not list or not all(isinstance(each, dict) for each in statistics):
        return model  # reading it will say what is wrong
    return model | {"statistics": [each | {"has_joint": False} for each in statistics]}


def _from_version_3(model: dict[str, Any]) -> dict[str, Any]:
    features = model.get("features")
    if type(features) is list and all(isinstance(each, dict) for each in features):
        model = model | {"features": [each | {"profile": None} for each in features]}
    statistics = model.get("statistics")
    if type(statistics) is list and all(isinstance(each, dict) for each in statistics):
        model = model | {"statistics": [each | {"fold": 0} for each in statistics]}
    return model | {"other_names": None, "target_names": None}


def _from_version_4(model: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model.get("forest"), dict):
        return model | {"forest": model["forest"] | {"has_vector_leaves": False}}
    return model


def _from_version_5(model: dict[str, Any]) -> dict[str, Any]:
    return model | {"derived": []}


def _from_version_7(model: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model.get("forest"), dict):
        model = model | {"forest": model["forest"] | {"terms": None}}
    return model | {"errors": None, "signed_targets": [], "baseline": None, "rows_digest": None}


# Version 7 only allows more than version 6.
_MIGRATIONS = (
    *(_from_version_1, _from_version_2, _from_version_3),
    *(_from_version_4, _from_version_5, dict, _from_version_7),
)


def write_model(model: Model) -> dict[str, Any]:
    return {
        **columns.write_schema(model.schema),
        "classes": None if model.classes is None else _write_classes(model.classes),
        "n_targets": model.n_targets,
        "target_names": model.target_names and list(model.target_names),
        "has_offset": model.has_offset,
        "has_queries": model.has_queries,
        "resolved_params": model.resolved_params,
        "history": model.history,
        "best_score": model.best_score,
        **parts.write_pipeline(model.pipeline),
        "errors": summaries.write_errors(model.errors),
        "signed_targets": list(model.signed_targets),
        "baseline": summaries.write_baseline(model.baseline),
        "rows_digest": model.rows_digest,
    } | (
        {"linear": parts.write_linear(model.core)}
        if isinstance(model.core, Linear)
        else {"forest": parts.write_forest(model.core)}
    )


def read_model(document: Any) -> Model:
    kind = "linear" if isinstance(document, dict) and "linear" in document else "forest"
    names, other_names, features, *rest = record(document, "model", *_MODEL_FIELDS, kind)
    classes, n_targets, target_names, has_offset, has_queries, *rest = rest
    resolved, history, best_score, derived, statistics, errors, signed, baseline, *rest = rest
    rows_digest, core = rest
    schema = columns.read_schema(names, other_names, features)
    labels = None if classes is None else _read_classes(classes)
    require(n_targets is None or (type(n_targets) is int and n_targets > 0), "n_targets is wrong")
    require(n_targets is None or labels is None or len(labels) == 2, "labels are not binary")
    require(type(has_offset) is bool, "has_offset is not true or false")
    require(type(has_queries) is bool, "has_queries is not true or false")
    require(isinstance(resolved, dict), "resolved_params is not an object")
    for value in resolved.values():
        items(value if type(value) is list else [value], "resolved_params", *SCALARS, type(None))
    require(is_scalar(best_score, float, type(None)), "best_score is not a number")
    require(is_scalar(rows_digest, str, type(None)), "rows_digest is not text")
    loss = loss_types().get(resolved["loss"]) if type(resolved.get("loss")) is str else None
    n_scores = loss.n_scores if loss else 1  # an unknown loss is refused later
    require(
        n_scores == 1 or (kind, labels is None, n_targets) == ("forest", True, None),
        "loss is wrong",
    )
    n_outputs = count_outputs(labels, n_targets, n_scores)
    pipeline = parts.read_pipeline(derived, statistics, schema, n_outputs)
    require(kind == "forest" or not statistics, "a linear model has statistics")
    require(kind == "forest" or not derived, "a linear model has derived columns")
    return Model(
        pipeline=pipeline,
        classes=labels,
        n_targets=n_targets,
        target_names=columns.read_names(target_names, "target_names", n_targets),
        has_offset=has_offset,
        has_queries=has_queries,
        resolved_params=copy.deepcopy(resolved),
        history=_read_history(history),
        best_score=best_score,
        core=parts.read_linear(core, pipeline.inputs, n_outputs)
        if kind == "linear"
        else parts.read_forest(
            core, pipeline.inputs, n_outputs, resolved.get("num_parallel_tree", 1)
        ),
        errors=summaries.read_errors(errors, n_targets, resolved),
        signed_targets=tuple(items(signed, "signed_targets", int)),
        baseline=summaries.read_baseline(baseline, resolved.get("loss")),
        rows_digest=rows_digest,
    )


def has_decimals(labels: AnyArray) -> bool:
    return labels.dtype.kind == "O" and labels.size > 0 and isinstance(labels.flat[0], Decimal)


def _write_classes(classes: AnyArray) -> dict[str, Any]:
    if has_decimals(classes):
        return {"type": "decimal", "values": [f"{label:f}" for label in classes]}
    kind = classes.dtype.kind
    values = (classes.astype(np.int64) if kind in "Mm" else classes).tolist()
    if kind == "S":
        values = [label.decode("latin-1") for label in values]
    return {"type": _TEXT_TYPES.get(kind, classes.dtype.name), "values": values}


def _read_classes(document: Any) -> AnyArray:
    kind, values = record(document, "classes", "type", "values")
    require(type(kind) is str and type(values) is list, "classes is malformed")
    require(2 <= len(values) <= MAX_CLASSES, f"there must be 2 to {MAX_CLASSES:,} classes")
    if kind in _NUMBER_TYPES:
        classes = array(values, "classes", kind)
    elif kind == "decimal":
        require(
            all(map(_DECIMAL.fullmatch, items(values, "classes", str))), "a label is no decimal"
        )
        classes = np.array([*map(Decimal, values)], object)
    elif kind in TIME_TYPES:
        classes = array(values, "classes", np.int64).astype(kind)
    else:
        require(kind in _TEXT_TYPES.values(), "the type of the classes is unknown")
        values = items(values, "classes", str)
        padded = len(values) * max(map(len, values))
        require(padded <= MAX_LABEL_CHARACTERS, "the class labels are longer than the limit")
        if kind == "bytes":
            require(max("".join(values), default="") <= "\xff", "a label is not bytes")
            values = [label.encode("latin-1") for label in values]
        classes = np.array(values, kind)
    require((classes[:-1] < classes[1:]).all(), "the classes are not sorted and distinct")
    return classes


def _read_history(document: Any) -> History:
    require(isinstance(document, dict), "history is not an object")
    require(all(_PART.fullmatch(str(each)) for each in document), "history has an unknown part")
    require(all(isinstance(part, dict) for part in document.values()), "history is malformed")
    return {
        part: {name: array(values, "history", np.float64).tolist() for name, values in each.items()}
        for part, each in document.items()
    }
