"""The estimators as steps of a pipeline that skl2onnx converts."""

from typing import Any

from gbdt_sk._estimators.base import fitted_model
from gbdt_sk._estimators.functions import ESTIMATORS
from gbdt_sk._utils import import_optional
from gbdt_sk.export._graph import DOUBLE, FLOAT, INT64, OPSETS, Graph, Input
from gbdt_sk.export._onnx import add_responses, attributes_of, onnx_labels
from gbdt_sk.export._onnx_scores import add_scores

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [False],
}


def register_converters() -> None:
    """Let skl2onnx convert these estimators, and pipelines that end in one.

    Importing `gbdt_sk.export` does this by itself if skl2onnx has been imported already.
    """
    skl2onnx = import_optional("skl2onnx", "onnx")
    for name, cls in ESTIMATORS.items():
        is_classifier = name.endswith("Classifier")
        options = _CLASSIFIER_OPTIONS if is_classifier else None
        skl2onnx.update_registered_converter(
            cls, f"GbdtSk{name}", _set_shapes, _convert, options=options
        )


def _has_doubles(operator: Any) -> bool:
    return type(operator.inputs[0].type).__name__ == "DoubleTensorType"


def _set_shapes(operator: Any) -> None:
    types = import_optional("skl2onnx.common.data_types", "onnx")
    model, n_rows = fitted_model(operator.raw_operator), operator.inputs[0].get_first_dimension()
    numbers = types.DoubleTensorType if _has_doubles(operator) else types.FloatTensorType
    if model.classes is None:
        operator.outputs[0].type = numbers([n_rows, model.n_outputs])
        return
    is_text = onnx_labels(model.classes).dtype == object
    labels = types.StringTensorType if is_text else types.Int64TensorType
    operator.outputs[0].type = labels([n_rows, model.n_targets] if model.n_targets else [n_rows])
    operator.outputs[1].type = numbers([n_rows, model.n_targets or len(model.classes)])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    onnx, model = import_optional("onnx", "onnx"), fitted_model(operator.raw_operator)
    if model.has_offset:
        raise ValueError(
            "A pipeline has no input for this model's offset. Use to_onnx on it alone."
        )
    if container.target_opset < OPSETS[""]:
        raise ValueError(f"Converting this model needs a target_opset of at least {OPSETS['']}.")
    inputs = [
        Input(
            each.full_name,
            each.type.shape[1] or len(model.schema.features),
            type(each.type).__name__ == "StringTensorType",
        )
        for each in operator.inputs
    ]
    graph = Graph(scope.get_unique_variable_name("gbdt_sk") + "_")
    *labels, numbers = add_responses(graph, model, add_scores(graph, model, inputs))
    names = [each.full_name for each in operator.outputs]
    graph.add("Cast", numbers, to=DOUBLE if _has_doubles(operator) else FLOAT, output=names[-1])
    if model.classes is not None:
        is_text = onnx_labels(model.classes).dtype == object
        plain = labels[0] if is_text else graph.add("Cast", labels[0], to=INT64)
        graph.add(
            "Reshape", plain, [-1, model.n_targets] if model.n_targets else [-1], output=names[0]
        )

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
            **attributes_of(onnx, each),
        )
