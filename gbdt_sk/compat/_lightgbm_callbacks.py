"""LightGBM's callbacks: functions of a round's results, which end a fit by raising."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk.callbacks import Round
from gbdt_sk.compat._evaluation import Evaluation, NoBooster, Result
from gbdt_sk.compat._rows import Rows


class CallbackEnv(NamedTuple):
    """What a callback is given."""

    model: Any
    params: dict[str, Any]
    iteration: int
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: list[Result]


class LightGBMEvaluation(Evaluation):
    """Calls the callbacks in their `order`, and keeps the best round if one stops early."""

    def __init__(
        self, sets: list[Rows], translation: Any, callbacks: list[Any], params: dict[str, Any]
    ) -> None:
        super().__init__(sets, translation.metrics, translation.functions)
        for each in callbacks:
            if not callable(each) or getattr(each, "before_iteration", False):
                advice = "To change the learning rate, use gbdt_sk.callbacks.LearningRateSchedule."
                raise translation.refusal("callbacks", each, advice)
        self._stoppers = [
            _Stopper(each, sets)
            for each in callbacks
            if _is_stopping(each) and each.stopping_rounds > 0
        ]
        if self._stoppers and not (sets and (translation.metrics or translation.functions)):
            raise ValueError("Early stopping needs an eval_set, and a metric.")
        others = (each for each in callbacks if not _is_stopping(each))
        self._callbacks, self._params = (
            sorted(others, key=lambda each: getattr(each, "order", 0)),
            params,
        )
        self._begin: int | None = None
        self.best_iteration, self.best_results = 0, list[Result]()

    def follow_round(self, round: Round, results: list[Result]) -> bool:
        self._begin, self.best_results = (
            round.index if self._begin is None else self._begin,
            results,
        )
        env = CallbackEnv(
            NoBooster(), self._params, round.index, self._begin, round.n_estimators, results
        )
        for callback in self._callbacks:
            callback(env)
        for stopper in self._stoppers:
            if best := stopper.find_end(env):
                self.best_iteration, self.best_results = best[0] + 1, best[1]
                return True
        return False


def _is_stopping(callback: Any) -> bool:
    """LightGBM's own callback has the same settings as ours, and so serves too."""
    return all(
        hasattr(callback, name) for name in ("stopping_rounds", "first_metric_only", "min_delta")
    )


class _Stopper:
    """One fit's memory of each validation set's best round by each metric."""

    def __init__(self, settings: Any, sets: list[Rows]) -> None:
        self._settings, self._best = settings, dict[int, tuple[int, list[Result]]]()
        self._training = {each.name for each in sets if not each.may_stop}

    def find_end(self, env: CallbackEnv) -> tuple[int, list[Result]] | None:
        """Return the best round and its results, once the fit is to end."""
        settings, results = self._settings, env.evaluation_result_list
        names, deltas = (
            list(dict.fromkeys(each.metric_name for each in results)),
            settings.min_delta,
        )
        deltas = list(deltas) if isinstance(deltas, list | tuple) else [deltas]
        if len(deltas) not in (1, len(names)):
            raise ValueError(f"min_delta has {len(deltas)} values, for {len(names)} metric(s).")
        if settings.verbose and env.iteration == env.begin_iteration:
            print(
                f"Training until validation scores don't improve for "
                f"{settings.stopping_rounds} rounds"
            )
        for at, (dataset, metric, value, rises) in enumerate(results):
            if dataset in self._training or (settings.first_metric_only and metric != names[0]):
                continue
            best = self._best.setdefault(at, (env.iteration, results))
            gain = (value - best[1][at].metric_value) * (1 if rises else -1)
            if gain > deltas[names.index(metric) % len(deltas)]:
                best = self._best[at] = env.iteration, results
            is_stale = env.iteration - best[0] >= settings.stopping_rounds
            if is_stale or env.iteration + 1 == env.end_iteration:
                if settings.verbose:
                    why = (
                        "Early stopping, best" if is_stale else "Did not meet early stopping. Best"
                    )
                    print(f"{why} iteration is:\n{_describe(*best)}")
                return best
        return None


def _describe(iteration: int, results: list[Result]) -> str:
    cells = (f"{dataset}'s {metric}: {value:g}" for dataset, metric, value, _ in results)
    return "\t".join([f"[{iteration + 1}]", *cells])


@dataclass(frozen=True)
class _EarlyStopping:
    """The settings of a `_Stopper`."""

    stopping_rounds: int
    first_metric_only: bool
    verbose: bool
    min_delta: float | list[float]

    def __call__(self, env: Any) -> None:
        raise TypeError("This early_stopping serves only the classes of gbdt_sk.compat.")


@dataclass(frozen=True)
class _Logging:
    """Prints every so many rounds."""

    period: int
    order: int = field(default=10, repr=False)

    def __call__(self, env: CallbackEnv) -> None:
        if (
            self.period > 0
            and env.evaluation_result_list
            and (env.iteration + 1) % self.period == 0
        ):
            print(_describe(env.iteration, env.evaluation_result_list), flush=True)


@dataclass(frozen=True, eq=False)
class _Recording:
    """Fills the user's dict."""

    history: dict[str, dict[str, list[float]]]
    order: int = field(default=20, repr=False)

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self.history.clear()
        for dataset, metric, value, _ in env.evaluation_result_list:
            self.history.setdefault(dataset, {}).setdefault(metric, []).append(value)


def early_stopping(
    stopping_rounds: int,
    first_metric_only: bool = False,
    verbose: bool = True,
    min_delta: float | list[float] = 0.0,
) -> Callable[[Any], None]:
    """Return a callback that stops when any metric has not improved on any validation set.

    Parameters
    ----------
    stopping_rounds : int
        How many rounds to wait. Zero or less never stops.
    first_metric_only : bool, default=False
    verbose : bool, default=True
        Whether to print the best round.
    min_delta : float or list of float, default=0.0
        What an improvement must exceed. A list has a value for each metric.
    """
    rounds = Allowed((), int, -(2**63)).check("stopping_rounds", stopping_rounds)
    return _EarlyStopping(
        rounds,
        first_metric_only,
        verbose,
        Allowed((), float, lists=True).check("min_delta", min_delta),
    )


def log_evaluation(period: int = 1, show_stdv: bool = True) -> Callable[[Any], None]:
    """Return a callback that prints the metrics every `period` rounds."""
    return _Logging(period)


def record_evaluation(eval_result: dict[str, dict[str, list[float]]]) -> Callable[[Any], None]:
    """Return a callback that clears this dict, and then records each round's metrics in it."""
    if not isinstance(eval_result, dict):
        raise TypeError(f"eval_result must be a dict, not {type(eval_result).__name__}.")
    return _Recording(eval_result)
