"""The boosting loop: rounds, stopping and callbacks."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import RoundReport, Trainer
from gbdt_sk._backends.sampling import round_keys
from gbdt_sk._data.messages import warn_user
from gbdt_sk._losses.metrics import Metric
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import Settings
from gbdt_sk._training.state import RoundMetrics, Save, TrainingState
from gbdt_sk._utils import open_progress_bar
from gbdt_sk.callbacks import Callback, Round

_SUSPICIOUS_ROUNDS = 3


@dataclass(frozen=True)
class BoostingLoop:
    """Has a trainer take rounds until they run out, stop gaining, or a callback ends them."""

    request: FitRequest
    settings: Settings
    trainer: Trainer
    monitor: Monitor
    scores: Callable[[], list[Any]]  # see `Monitor.read`
    rounds_add_up: bool = True  # or else each replaces the last
    rates: tuple[float, float] = (0.0, 1e300)  # the least and most that a callback may ask for
    save: Save | None = None

    def advance(self, state: TrainingState) -> None:
        """Run the rounds that are left."""
        settings, patience = self.settings, self.settings.n_iter_no_change
        is_over = state.patience_exhausted(patience)
        indices = range(state.n_run, state.n_run if is_over else settings.n_estimators)
        pending: deque[Callable[[], RoundReport]] = deque()
        with progress_bar(len(indices), self.request.verbose, self.request.title) as show:
            for index, report in zip(indices, self._reports(indices, pending), strict=True):
                metrics = self.monitor.read(index, report, self.scores)
                state.record(metrics, settings)
                show(metrics.values)
                if state.n_kept == state.n_run:
                    state.train_loss = max(report.losses[0])
                if self.rounds_add_up:
                    state.outputs[index] = report.outputs
                elif state.n_kept == state.n_run:
                    state.outputs = {index: report.outputs}
                state.stopped_by_callback = self._call_back(index, metrics)
                is_over = state.patience_exhausted(patience) or report.has_converged
                state.ran_out = not (state.stopped_by_callback or is_over)
                if self.save:
                    self.save(state, not state.ran_out or index == indices[-1])
                if not state.ran_out:
                    break
        for wait in pending:  # a round under way would hold this run's memory during the next
            wait()
        if self.monitor.metrics and state.patience_exhausted(patience):
            _warn_of_direction(self.monitor.metrics[0], state)

    def _reports(
        self, indices: range, pending: deque[Callable[[], RoundReport]]
    ) -> Iterator[RoundReport]:
        """Yield each round's report, starting later rounds meanwhile where nothing forbids it."""
        # Metrics read the scores, and a `Callback` may watch the time or set the next rate.
        steers = any(isinstance(each, Callback) for each in self.request.callbacks)
        lookahead = 0 if self.monitor.reads_scores or steers else self.trainer.lookahead
        all_keys = round_keys(self.settings.random_state, indices.start, self.request.n_outputs)
        for index, keys in zip(indices, all_keys, strict=False):
            pending.append(self.trainer.start_round(keys, self._learning_rate(index)))
            if len(pending) > lookahead:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()

    def _learning_rate(self, index: int) -> float | None:
        rate = own = self.settings.learning_rate
        for callback in self.request.callbacks:
            rate = callback.learning_rate(index, rate) if isinstance(callback, Callback) else rate
        if rate is own:
            return own
        if not (isinstance(rate, Real) and self.rates[0] <= float(rate) <= self.rates[1]):
            raise ValueError(
                f"callbacks gave round {index} the learning rate {rate!r}, which is not a "
                f"number in [{self.rates[0]:g}, {self.rates[1]:g}]."
            )
        return float(rate)

    def _call_back(self, index: int, metrics: RoundMetrics) -> bool:
        """Return whether any callback asks to stop. All see the round."""
        answers = []
        for callback in self.request.callbacks:
            round = Round(
                index=index,
                n_estimators=self.settings.n_estimators,
                metrics={part: dict(values) for part, values in metrics.values.items()},
                seconds=time.monotonic() - self.request.started,
            )
            answers.append(asks_to_stop(callback, round))
        return any(answers)


def _warn_of_direction(metric: Metric, state: TrainingState) -> None:
    """Warn if a fit stopped at once, or by a metric that training itself made worse."""
    first, *later = state.history["train"][metric.name]
    has_worsened = later and (later[-1] < first if metric.higher_is_better else later[-1] > first)
    if metric.early_stop_hint and (has_worsened or state.n_kept <= _SUSPICIOUS_ROUNDS):
        kept = f"Early stopping kept only {state.n_kept} round(s)."
        warn_user(f"{kept} The metric {metric.early_stop_hint}")


def asks_to_stop(callback: Any, round: Round) -> bool:
    """Show a callback a round, and return whether it ends the fit."""
    answer = getattr(callback, "after_round", callback)(round)
    # Not any true value: `lambda round: file.write(...)` returns a count.
    return isinstance(answer, bool | np.bool_) and bool(answer)


@contextmanager
def progress_bar(
    n_rounds: int, verbose: int, title: str = ""
) -> Iterator[Callable[[dict[str, dict[str, float]]], None]]:
    """Yield a function that shows a round's metrics, if `verbose`."""
    with open_progress_bar(n_rounds, verbose, title) as bar:

        def show(values: dict[str, dict[str, float]]) -> None:
            if bar is None:
                return
            firsts = [(part, *next(iter(metrics.items()))) for part, metrics in values.items()]
            text = ", ".join(f"{part} {name}={value:.5g}" for part, name, value in firsts)
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield show
