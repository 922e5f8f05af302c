"""Take a fitted model to ONNX, to XGBoost's format, or to the shap package's plots."""

import sys

from gbdt_sk.export._onnx import register_converters, to_onnx
from gbdt_sk.export._shap import to_shap
from gbdt_sk.export._xgboost import to_xgboost

__all__ = ["register_converters", "to_onnx", "to_shap", "to_xgboost"]

if sys.modules.get("skl2onnx"):
    register_converters()
