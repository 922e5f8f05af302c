"""Comparing models bit for bit."""

import hashlib

import numpy as np
import pandas as pd

from gbdt_sk._data import encode, read_source
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.inspection import output_labels

# Fixed, so that a new array in the forest changes no pinned digest.
FOREST_FIELDS = (
    *("base_scores", "cuts", "tree_sizes", "feature", "left", "cut", "missing_left"),
    *("category_counts", "listed_categories", "value", "gain", "cover"),
)


def statistics_of(estimator):
    step = target_statistics_of(estimator._predictor.model.pipeline)
    return step.statistics if step else ()


def forest_of(estimator):
    return estimator._predictor.model.core


def outputs(estimator, X):
    methods = ("predict", "predict_proba", "predict_log_proba", "decision_function", "apply")
    model = estimator._predictor.model
    offset = {"offset": np.full((X.shape[0], model.n_outputs), 0.25)} if model.has_offset else {}
    found = {name: getattr(estimator, name) for name in methods if hasattr(estimator, name)}
    return {name: call(X, **({} if name == "apply" else offset)) for name, call in found.items()}


def forest_arrays(estimator):
    arrays = {name: getattr(forest_of(estimator), name) for name in FOREST_FIELDS}
    terms = forest_of(estimator).terms
    arrays |= {f"term_{name}": terms[name] for name in terms.dtype.names}
    return arrays | {"cuts": np.concatenate(arrays["cuts"])}


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name, array in first.items():
        np.testing.assert_array_equal(array, second[name], err_msg=name, strict=True)
        assert array.dtype == object or array.tobytes() == second[name].tobytes(), name


def assert_same_forest(first, second):
    assert_same_bits(forest_arrays(first), forest_arrays(second))


def assert_same_model(first, second):
    if hasattr(first, "coef_"):
        np.testing.assert_array_equal(first.coef_, second.coef_)
    else:
        assert_same_forest(first, second)


def digest(estimator, X):
    """Hash the trees, the history and every output on X."""
    history = [values for part in estimator.evals_result_.values() for values in part.values()]
    arrays = [*forest_arrays(estimator).values(), *history, *outputs(estimator, X).values()]
    data = b"".join(np.asarray(array, "<f8").tobytes() for array in arrays)
    return hashlib.sha256(data).hexdigest()[:16]


def inputs_of(estimator, X):
    """Return what the trees read, as a frame whose columns have the inputs' names."""
    pipeline = estimator._predictor.model.pipeline
    table = pipeline.transform(encode(read_source(X), pipeline.schema, estimator_name=""))
    labels = pipeline.labels(output_labels(estimator._predictor.model))
    return pd.DataFrame(table.read(slice(None)), columns=labels)
