"""The scikit-learn classes of XGBoost and LightGBM, over gbdt_sk. Neither library is imported.

They take that library's parameters and defaults. What they cannot honour, `fit` refuses by name.
"""

from gbdt_sk.compat._lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from gbdt_sk.compat._lightgbm_callbacks import early_stopping, log_evaluation, record_evaluation
from gbdt_sk.compat._xgboost import XGBClassifier, XGBRanker, XGBRegressor

__all__ = [
    "LGBMClassifier",
    "LGBMRanker",
    "LGBMRegressor",
    "XGBClassifier",
    "XGBRanker",
    "XGBRegressor",
    "early_stopping",
    "log_evaluation",
    "record_evaluation",
]
