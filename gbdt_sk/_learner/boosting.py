"""The boosting loop: history, early stopping, callbacks and progress."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import RoundReport, Trainer
from gbdt_sk._data.messages import warn_user
from gbdt_sk._learner.monitor import Monitor, Reading
from gbdt_sk._learner.randomness import round_keys
from gbdt_sk._learner.task import Task
from gbdt_sk._model.fitted import History, Model
from gbdt_sk.callbacks import Callback, Round

_SUSPICIOUS_ROUNDS = 3


@dataclass
class Best:
    """Early stopping's memory."""

    index: int
    score: float
    minimised: float
    last_gain: int  # the last round that was better by `tol`
    to_beat: float


@dataclass
class Run:
    """How far a fit has come."""

    n_run: int = 0  # with the rounds that it started from
    history: History = field(default_factory=dict)
    best: Best | None = None  # only with early stopping
    outputs: dict[int, list[Any]] = field(default_factory=dict)  # of the new rounds
    ran_out: bool = True  # of rounds, before stopping or converging
    was_called_off: bool = False  # by a callback
    train_loss: float = math.inf  # the worst head's, in the kept round

    @classmethod
    def after(cls, kept: Model | None) -> "Run":
        n_rounds = kept.core.n_rounds if kept else 0
        history = {
            part: {name: values[:n_rounds] for name, values in metrics.items()}
            for part, metrics in (kept.history if kept else {}).items()
        }
        return cls(n_rounds, history)

    @property
    def n_kept(self) -> int:
        return self.best.index + 1 if self.best else self.n_run

    @property
    def best_score(self) -> float | None:
        return self.best.score if self.best else None

    def record(self, reading: Reading, params: dict[str, Any]) -> None:
        index, loss = self.n_run, reading.to_minimise
        self.n_run += 1
        for part, values in reading.values.items():
            for name, value in values.items():
                self.history.setdefault(part, {}).setdefault(name, []).append(value)
        if params["early_stopping"]:
            self.best = best = self.best or Best(index, reading.score, loss, index, math.inf)
            if loss < best.minimised:
                best.index, best.score, best.minimised = index, reading.score, loss
            if loss < best.to_beat:
                best.last_gain, best.to_beat = index, loss - params["tol"] * abs(loss)

    def is_stale(self, patience: int) -> bool:
        return self.best is not None and self.n_run - 1 - self.best.last_gain >= patience


@dataclass(frozen=True)
class Boosting:
    task: Task
    params: dict[str, Any]
    trainer: Trainer
    monitor: Monitor
    scores: Callable[[], list[Any]]  # see `Monitor.read`
    rounds_add_up: bool = True  # or else each replaces the last
    rates: tuple[float, float] = (0.0, 1e300)  # the least and most that a callback may ask for
    # Called after each round, with whether it is the last.
    save: Callable[[Run, bool], None] = lambda run, is_last: None

    def advance(self, run: Run) -> None:
        """Run the rounds that are left."""
        params, patience = self.params, self.params["n_iter_no_change"]
        indices = range(run.n_run, run.n_run if run.is_stale(patience) else params["n_estimators"])
        with _progress_bar(len(indices), self.task.verbose) as show:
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
            answers.append(getattr(callback, "after_round", callback)(round))
        # Not any true value: `lambda round: file.write(...)` returns a count.
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)


@contextmanager
def _progress_bar(
    n_rounds: int, verbose: int
) -> Iterator[Callable[[dict[str, dict[str, float]]], None]]:
    if not verbose:
        yield lambda values: None
        return
    from tqdm import tqdm  # slow to import

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm leaves a thread running

    with Bar(total=n_rounds, unit="round", miniters=1) as bar:

        def show(values: dict[str, dict[str, float]]) -> None:
            firsts = [(part, *next(iter(metrics.items()))) for part, metrics in values.items()]
            text = ", ".join(f"{part} {name}={value:.5g}" for part, name, value in firsts)
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield show
