"""The boosting loop: history, early stopping and progress."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from tqdm import tqdm

from gbdt_sk._backends.protocol import RoundReport, Trainer
from gbdt_sk._learner.randomness import round_keys
from gbdt_sk._model.fitted import History, Model

# Past this, sums of the loss come near to overflowing.
_DIVERGED_LOSS = 1e230


@dataclass(frozen=True)
class Run:
    rounds: list[list[NDArray[Any]]]  # those that the model keeps
    n_rounds: int
    history: History  # of every round that was run
    best_score: float | None
    ran_out: bool  # of rounds, before stopping or converging


class EarlyStopping:
    """Keeps the best round, and stops when none has been better by `tol` for `patience` rounds."""

    def __init__(self, patience: int, tol: float) -> None:
        self._patience = patience
        self._tol = tol
        self._to_beat = math.inf
        self._last_gain = 0
        self.best_loss = math.inf
        self.best_round = 0

    def should_stop(self, round_index: int, loss: float) -> bool:
        if loss < self.best_loss:
            self.best_loss, self.best_round = loss, round_index
        if loss < self._to_beat:
            self._to_beat, self._last_gain = loss - self._tol * abs(loss), round_index
        return round_index - self._last_gain >= self._patience


def boost(
    trainer: Trainer,
    n_outputs: int,
    params: dict[str, Any],
    verbose: int,
    kept: Model | None,
    *,
    rounds_add_up: bool = True,
) -> Run:
    """Run the rounds after the `kept` model's. Unless they add up, each replaces the last."""
    first_round = kept.core.n_rounds if kept else 0
    metric, indices = params["loss"], range(first_round, params["n_estimators"])
    stopping = EarlyStopping(params["n_iter_no_change"], params["tol"])
    stops, ran_out = params["early_stopping"], True
    rounds: dict[int, list[NDArray[Any]]] = {}
    history = {
        part: {name: values[:first_round] for name, values in metrics.items()}
        for part, metrics in (kept.history if kept else {}).items()
    }
    with _progress_bar(len(indices), metric, verbose) as show:
        reports = _reports(trainer, indices, n_outputs, params["random_state"])
        for index, report in zip(indices, reports, strict=True):
            losses = _checked_losses(report, index)
            for part, loss in losses.items():
                history.setdefault(part, {}).setdefault(metric, []).append(loss)
            show(losses)
            is_stale = stops and stopping.should_stop(index, losses["validation"])
            last_kept = stopping.best_round if stops else index
            if rounds_add_up:
                rounds[index] = report.outputs
            elif last_kept == index:
                rounds = {index: report.outputs}
            if is_stale or report.has_converged:
                ran_out = False
                break
    outputs = [each for index, each in rounds.items() if index <= last_kept]
    return Run(outputs, last_kept + 1, history, stopping.best_loss if stops else None, ran_out)


def _checked_losses(report: RoundReport, index: int) -> dict[str, float]:
    losses = {"train": report.train_loss}
    if report.validation_loss is not None:
        losses["validation"] = report.validation_loss
    for part, loss in losses.items():
        if not loss < _DIVERGED_LOSS:
            raise ValueError(
                f"The {part} loss diverged in round {index + 1}. Lower learning_rate, raise "
                "reg_lambda, or look for extreme values in the data."
            )
    return losses


def _reports(trainer: Trainer, indices: range, n_outputs: int, seed: int) -> Iterator[RoundReport]:
    pending: deque[Callable[[], RoundReport]] = deque()
    for index in indices:
        pending.append(trainer.start_round(round_keys(seed, index, n_outputs)))
        if len(pending) > trainer.lookahead:
            yield pending.popleft()()
    while pending:
        yield pending.popleft()()


class _Bar(tqdm):
    monitor_interval = 0  # or tqdm leaves a thread running


@contextmanager
def _progress_bar(
    n_rounds: int, metric: str, verbose: int
) -> Iterator[Callable[[dict[str, float]], None]]:
    if not verbose:
        yield lambda losses: None
        return
    with _Bar(total=n_rounds, unit="round", miniters=1) as bar:

        def show(losses: dict[str, float]) -> None:
            text = ", ".join(f"{part} {metric}={loss:.5g}" for part, loss in losses.items())
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield show
