"""The errors and warnings that gbdt_sk adds to Python's own."""

from typing import Any

__all__ = ["ClusterError", "DeviceError", "DeviceFallbackWarning", "ModelFormatError"]


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message says why, and what to do."""


class DeviceFallbackWarning(UserWarning):
    """A model set to a GPU that is not there predicts on the CPU, with the same result."""


class ModelFormatError(ValueError):
    """A model file or pickle is damaged, too large, or from a newer version of gbdt_sk."""


class ClusterError(RuntimeError):
    """A fit on Dask cannot go on, because of the cluster and not of its arguments.

    Attributes
    ----------
    estimator : estimator or None
        A fitted copy with the rounds so far, if there are any. It can go on with ``warm_start``.
        Where the fit would have refitted, it is the stopping run, with that run's larger rate.
    """

    estimator: Any = None
