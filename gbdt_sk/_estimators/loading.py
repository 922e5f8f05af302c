"""Opening model files."""

import os
from typing import Any

from gbdt_sk._estimators.linear import LinearBooster, LinearBoosterClassifier
from gbdt_sk._estimators.ranker import GBDTRanker
from gbdt_sk._estimators.saving import load_estimator
from gbdt_sk._estimators.trees import GBDTClassifier, GBDTRegressor
from gbdt_sk._learner.context import parse_device

ESTIMATORS = {
    cls.__name__: cls
    for cls in (GBDTClassifier, GBDTRanker, GBDTRegressor, LinearBooster, LinearBoosterClassifier)
}


def load_model(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Open a file that `save_model` wrote. No code in the file is run, and no GPU is touched.

    Parameters
    ----------
    path : str or path-like
    device : str, default="cpu"
        The device that the estimator will use. A file never chooses one.

    Returns
    -------
    estimator
        A fitted estimator of the class that was saved.

    Raises
    ------
    gbdt_sk.exceptions.ModelFormatError
        If the file is damaged, over a limit, or from a newer version.
    """
    parse_device(device)
    return load_estimator(path, ESTIMATORS, device)
