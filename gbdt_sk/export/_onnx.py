"""A model as ONNX: on its own, or as the last step of a pipeline that skl2onnx converts."""

from typing import Any

import numpy as np

from gbdt_sk._backends.layout import EXPONENTIALS, SIGMOIDS
from gbdt_sk._estimators.base import fitted_model
from gbdt_sk._estimators.functions import ESTIMATORS
from gbdt_sk._losses.normal import LEAST_LOG_SPREAD
from gbdt_sk._model.document import has_decimals
from gbdt_sk._model.fitted import Model
from gbdt_sk._utils import AnyArray, import_optional
from gbdt_sk._version import __version__
from gbdt_sk.export import _onnx_graph as graphs
from gbdt_sk.export._onnx_nodes import DOUBLE, FLOAT, INT64, OPSETS, STRING, Graph, Input, Operation

_IR_VERSION = 8
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [False],
}


def to_onnx(model: Any, *, dtype: Any = np.float64) -> Any:
    """Return a fitted estimator as an ONNX model. For a pipeline, see `register_converters`.

    A model fitted on an array has one 2-D input, ``X``. One fitted on a frame has an input of shape
    (rows, 1) for each column, under its name. Text categories are strings, and times are
    microseconds. A model fitted with an offset has a last input, ``offset``: (rows, outputs).

    Parameters
    ----------
    model : fitted estimator
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the numeric inputs.

    Returns
    -------
    onnx.ModelProto
        Its first output is what `predict` gives. A classifier's second is `predict_proba`'s, and
        with ``loss="normal"`` the second is the standard deviation.

    Raises
    ------
    ValueError
        If the format cannot hold the model.
    """
    onnx, fitted = import_optional("onnx", "onnx"), fitted_model(model)
    if dtype not in (np.float32, np.float64, "float32", "float64"):
        raise ValueError(f"dtype must be numpy.float64 or numpy.float32; got {dtype!r}.")
    schema, describe = fitted.schema, onnx.helper.make_tensor_value_info
    texts = [graphs.has_text(feature) for feature in schema.features]
    is_float32 = np.dtype(dtype) == np.float32
    inputs = [
        Input(name, 1, text, is_float32) for name, text in zip(schema.labels, texts, strict=True)
    ]
    if schema.names is None:
        inputs = [Input("X", len(texts), any(texts), is_float32)]
    elif "" in schema.names:
        raise ValueError("ONNX cannot have an input for a column whose name is empty. Rename it.")

    def unused(name: str) -> str:
        return unused(f"{name}_") if any(each.name.startswith(name) for each in inputs) else name

    graph, number = Graph(unused("gbdt_sk/")), FLOAT if is_float32 else DOUBLE
    described = [
        describe(i.name, STRING if i.is_text else number, [None, i.n_columns]) for i in inputs
    ]
    scores = graphs.add_scores(graph, fitted, inputs)
    if fitted.has_offset:
        described.append(describe(unused("offset"), number, [None, fitted.n_outputs]))
        scores = graph.add("Add", scores, graph.add("Cast", described[-1].name, to=DOUBLE))

    predicted, *probabilities = _add_responses(graph, fitted, scores)
    shape = [None, fitted.n_targets] if fitted.n_targets else [None]
    labels = np.zeros(1) if fitted.classes is None else _labels(fitted.classes)
    predicted = graph.add("Reshape", predicted, [-1, *shape[1:]], output=unused("prediction"))
    outputs = [describe(predicted, onnx.helper.np_dtype_to_tensor_dtype(labels.dtype), shape)]
    if fitted.responses.has_spread:
        name = graph.add("Reshape", probabilities.pop(), [-1], output=unused("std"))
        outputs.append(describe(name, DOUBLE, shape))
    for each in probabilities:
        name = graph.add("Identity", each, output=unused("probabilities"))
        outputs.append(describe(name, DOUBLE, [None, fitted.n_targets or len(labels)]))

    nodes = [
        onnx.helper.make_node(o.kind, o.inputs, o.outputs, domain=o.domain, **_attributes(onnx, o))
        for o in graph.operations
    ]
    constants = [onnx.numpy_helper.from_array(each, name) for name, each in graph.constants.items()]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, type(model).__name__, described, outputs, constants),
        opset_imports=[onnx.helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="gbdt_sk",
        producer_version=__version__,
    )


def _attributes(onnx: Any, operation: Operation) -> dict[str, Any]:
    """Return a node's attributes, with arrays as ONNX tensors."""
    return {
        name: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in operation.attributes.items()
    }


def _labels(classes: AnyArray) -> AnyArray:
    """Return the class labels in a type that ONNX has."""
    if has_decimals(classes):
        return classes.astype(np.float64)
    if classes.dtype.kind in "UO":
        return classes.astype(object)
    if classes.dtype.kind not in "biuf":
        raise ValueError(
            f"ONNX has no type for labels of dtype {classes.dtype}. Use text or numbers."
        )
    return classes


def _add_responses(graph: Graph, model: Model, scores: str) -> list[str]:
    """Return the [row][target] prediction, and then a classifier's probabilities, or a spread."""
    responses = model.responses
    if responses.quantile_ranks is not None:
        ordered = graph.add("TopK", scores, [model.n_outputs], largest=0)
        return [graph.add("Gather", ordered, responses.quantile_ranks.astype(np.int64), axis=1)]
    if model.classes is None:
        if responses.has_spread:
            means, logs = (graph.add("Gather", scores, [at], axis=1) for at in range(2))
            return [means, graph.add("Exp", graph.add("Max", logs, LEAST_LOG_SPREAD))]
        link = {EXPONENTIALS: "Exp", SIGMOIDS: "Sigmoid"}.get(responses.predicted)
        return [graph.add(link, scores) if link else scores]
    labels = _labels(model.classes)
    if responses.is_multilabel:
        positions = graph.add("Where", graph.add("Greater", scores, 0.0), 1, 0)
        return [graph.add("Gather", labels, positions), graph.add("Sigmoid", scores)]
    if len(labels) == 2:
        scores = graph.add("Pad", scores, [0, 1, 0, 0])
    positions = graph.add("ArgMax", scores, axis=1)
    return [graph.add("Gather", labels, positions), graph.add("Softmax", scores, axis=1)]


def register_converters() -> None:
    """Let skl2onnx convert these estimators, and pipelines that end in one.

    Importing `gbdt_sk.export` does this by itself if skl2onnx has been imported already.
    """
    skl2onnx = import_optional("skl2onnx", "onnx")
    for name, cls in ESTIMATORS.items():
        options = _CLASSIFIER_OPTIONS if name.endswith("Classifier") else None
        alias = f"GbdtSk{name}"
        skl2onnx.update_registered_converter(cls, alias, _set_shapes, _convert, options=options)


def _has_doubles(operator: Any) -> bool:
    return type(operator.inputs[0].type).__name__ == "DoubleTensorType"


def _set_shapes(operator: Any) -> None:
    """Tell skl2onnx the types and shapes of the estimator's outputs."""
    types = import_optional("skl2onnx.common.data_types", "onnx")
    model, n_rows = fitted_model(operator.raw_operator), operator.inputs[0].get_first_dimension()
    numbers = types.DoubleTensorType if _has_doubles(operator) else types.FloatTensorType
    if model.classes is None:
        operator.outputs[0].type = numbers([n_rows, model.n_targets or 1])
        return
    is_text = _labels(model.classes).dtype == object
    labels = types.StringTensorType if is_text else types.Int64TensorType
    operator.outputs[0].type = labels([n_rows, model.n_targets] if model.n_targets else [n_rows])
    operator.outputs[1].type = numbers([n_rows, model.n_targets or len(model.classes)])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    """Add the estimator's nodes to skl2onnx's graph."""
    onnx, model = import_optional("onnx", "onnx"), fitted_model(operator.raw_operator)
    if model.has_offset:
        raise ValueError(
            "A pipeline has no input for this model's offset. Use to_onnx on it alone."
        )
    if container.target_opset < OPSETS[""]:
        raise ValueError(f"Converting this model needs a target_opset of at least {OPSETS['']}.")
    inputs = []
    for each in operator.inputs:
        width = each.type.shape[1] or len(model.schema.features)
        kind = type(each.type).__name__
        inputs.append(
            Input(each.full_name, width, kind == "StringTensorType", kind == "FloatTensorType")
        )
    graph = Graph(scope.get_unique_variable_name("gbdt_sk") + "_")
    responses = _add_responses(graph, model, graphs.add_scores(graph, model, inputs))
    *labels, numbers = responses[:1] if model.classes is None else responses
    names = [each.full_name for each in operator.outputs]
    graph.add("Cast", numbers, to=DOUBLE if _has_doubles(operator) else FLOAT, output=names[-1])
    if model.classes is not None:
        is_text = _labels(model.classes).dtype == object
        plain = labels[0] if is_text else graph.add("Cast", labels[0], to=INT64)
        shape = [-1, model.n_targets] if model.n_targets else [-1]
        graph.add("Reshape", plain, shape, output=names[0])

    for name, array in graph.constants.items():
        tensor = onnx.numpy_helper.from_array(array, name)
        container.add_initializer(name, tensor.data_type, list(array.shape), tensor)
    for each in graph.operations:
        container.add_node(
            each.kind,
            each.inputs,
            each.outputs,
            op_domain=each.domain,
            op_version=OPSETS[each.domain],
            name=scope.get_unique_operator_name(each.kind),
            **_attributes(onnx, each),
        )
