"""The boosting loop: rounds, stopping and callbacks."""

import copy
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import RoundReport, Trainer
from gbdt_sk._data.messages import warn_user
from gbdt_sk._learner.journal import Save
from gbdt_sk._learner.monitor import Monitor
from gbdt_sk._learner.progress import progress_bar
from gbdt_sk._learner.randomness import round_keys
from gbdt_sk._learner.run import Reading, Run
from gbdt_sk._learner.task import Task
from gbdt_sk.callbacks import Callback, Round

_SUSPICIOUS_ROUNDS = 3


@dataclass(frozen=True)
class Boosting:
    task: Task
    params: dict[str, Any]
    trainer: Trainer
    monitor: Monitor
    scores: Callable[[], list[Any]]  # see `Monitor.read`
    rounds_add_up: bool = True  # or else each replaces the last
    rates: tuple[float, float] = (0.0, 1e300)  # the least and most that a callback may ask for
    save: Save | None = None

    def advance(self, run: Run) -> None:
        """Run the rounds that are left."""
        params, patience = self.params, self.params["n_iter_no_change"]
        indices = range(run.n_run, run.n_run if run.is_stale(patience) else params["n_estimators"])
        with progress_bar(len(indices), self.task.verbose) as show:
            for index, report in zip(indices, self._reports(indices), strict=True):
                reading = self.monitor.read(index, report, self.scores)
                run.record(reading, params)
                show(reading.values)
                if run.n_kept == run.n_run:
                    run.train_loss = max(report.losses[0])
                if self.rounds_add_up:
                    run.outputs[index] = report.outputs
                elif run.n_kept == run.n_run:
                    run.outputs = {index: report.outputs}
                run.was_called_off = self._call_back(index, reading)
                run.ran_out = not (
                    run.was_called_off or run.is_stale(patience) or report.has_converged
                )
                if self.save:
                    self.save(run, not run.ran_out or index == indices[-1])
                if not run.ran_out:
                    break
        doubt = self.monitor.metrics and self.monitor.metrics[0].doubt
        if doubt and run.is_stale(patience) and run.n_kept <= _SUSPICIOUS_ROUNDS:
            warn_user(f"Early stopping kept only {run.n_kept} round(s). The metric {doubt}")

    def _reports(self, indices: range) -> Iterator[RoundReport]:
        # Metrics read the scores, and a callback may set the next rate by what it has seen.
        lookahead = 0 if self.monitor.metrics or self.task.callbacks else self.trainer.lookahead
        pending: deque[Callable[[], RoundReport]] = deque()
        for index in indices:
            keys = round_keys(self.params["random_state"], index, self.task.n_outputs)
            pending.append(self.trainer.start_round(keys, self._learning_rate(index)))
            if len(pending) > lookahead:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()

    def _learning_rate(self, index: int) -> float | None:
        rate = own = self.params["learning_rate"]
        for callback in self.task.callbacks:
            rate = callback.learning_rate(index, rate) if isinstance(callback, Callback) else rate
        if rate is own:
            return own
        if not (isinstance(rate, Real) and self.rates[0] <= float(rate) <= self.rates[1]):
            raise ValueError(
                f"callbacks gave round {index} the learning rate {rate!r}, which is not a "
                f"number in [{self.rates[0]:g}, {self.rates[1]:g}]."
            )
        return float(rate)

    def _call_back(self, index: int, reading: Reading) -> bool:
        """Return whether any callback asks to stop. All see the round."""
        answers = []
        for callback in self.task.callbacks:
            round = Round(
                index=index,
                n_estimators=self.params["n_estimators"],
                metrics=copy.deepcopy(reading.values),
                seconds=time.monotonic() - self.task.started,
            )
            answers.append(asks_to_stop(callback, round))
        return any(answers)


def asks_to_stop(callback: Any, round: Round) -> bool:
    answer = getattr(callback, "after_round", callback)(round)
    # Not any true value: `lambda round: file.write(...)` returns a count.
    return isinstance(answer, bool | np.bool_) and bool(answer)
