"""From a row's risk to its survival curve, by a baseline."""

from dataclasses import replace

import numpy as np

from gbdt_sk._backends.layout import EXPONENTIALS, LOGARITHMS, SIGMOIDS
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._losses.aft import Odds, fit_odds
from gbdt_sk._losses.cox import RiskSets
from gbdt_sk._model.fitted import Baseline, Hazards
from gbdt_sk._utils import FloatArray

_KEPT_TIMES = 2000
_LOG_LOG_TWO = -0.36651292058166435  # of the cumulative hazard that half of the rows survive


def find_hazards(backend: Backend, data: EncodedData) -> Hazards:
    """Return Breslow's estimate, at evenly spaced ranks of the times. The offsets are the risks."""
    risks, sets = np.asarray(data.offsets), RiskSets(data, backend)
    if not len(sets.times):
        return Hazards(sets.times, sets.times)
    hazards = backend.link(risks - risks.max(), EXPONENTIALS)[:, 0]
    at_risk = sets.at_risk(backend.xp.asarray(hazards))
    cumulative = np.maximum.accumulate(backend.fetch(sets.cumulative_hazards(at_risk)))
    count = min(len(cumulative), _KEPT_TIMES)
    kept = np.arange(count) * (len(cumulative) - 1) // max(count - 1, 1)
    logs = _link(backend, cumulative[kept], LOGARITHMS) - risks.max()
    return Hazards(sets.times[kept], np.maximum.accumulate(logs))


def find_odds(backend: Backend, trained: EncodedData, unseen: EncodedData, scale: float) -> Odds:
    """Return the likeliest slopes for the `unseen` rows, with the level of the `trained` ones."""
    odds = fit_odds(backend, unseen, scale, 3)
    if odds.per_score <= 0:  # a higher risk must never get a later time
        odds = fit_odds(backend, unseen, scale, 2)
    sloped = replace(trained, offsets=odds.per_score * np.asarray(trained.offsets))
    return odds._replace(constant=fit_odds(backend, sloped, 1 / odds.per_log_time, 1).constant)


def survival_chances(
    backend: Backend, baseline: Baseline, risks: FloatArray, times: FloatArray
) -> FloatArray:
    """Return [row][time]: the chance that the event comes later. `risks` is a column."""
    if isinstance(baseline, Odds):
        logs = _link(backend, np.clip(times, 0, 1e300), LOGARITHMS)
        odds = baseline.constant + baseline.per_log_time * logs + baseline.per_score * risks
        return np.where(times > 0, _link(backend, -odds, SIGMOIDS) * (times < np.inf), 1.0)
    logs = np.append(-np.inf, baseline.logs)[np.searchsorted(baseline.times, times, "right")]
    return _link(backend, -_link(backend, logs + risks, EXPONENTIALS), EXPONENTIALS)


def median_times(backend: Backend, baseline: Baseline, risks: FloatArray) -> FloatArray:
    """Return when each row's chance of survival falls to a half, or infinity if it never does."""
    if isinstance(baseline, Odds):
        logs = -(baseline.constant + baseline.per_score * risks[:, 0]) / baseline.per_log_time
        return _link(backend, logs, EXPONENTIALS)
    places = np.searchsorted(baseline.logs, _LOG_LOG_TWO - risks[:, 0])
    return np.append(baseline.times, np.inf)[places]


def _link(backend: Backend, values: FloatArray, response: int) -> FloatArray:
    return backend.link(values.reshape(-1, 1), response).reshape(values.shape)
