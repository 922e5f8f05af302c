"""The boosting loop: history, early stopping and progress."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gbdt_sk._backends.protocol import RoundReport, Trainer
from gbdt_sk._learner.randomness import tree_keys
from gbdt_sk._model.fitted import History

# Past this, sums of the loss come near to overflowing.
_DIVERGED_LOSS = 1e230


@dataclass(frozen=True)
class Run:
    rounds: list[list[NDArray[Any]]]  # those that the model keeps
    history: History  # of every round that was grown
    best_score: float | None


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


def boost(trainer: Trainer, n_outputs: int, params: dict[str, Any], verbose: int) -> Run:
    metric, n_rounds = params["loss"], params["n_estimators"]
    stopping = EarlyStopping(params["n_iter_no_change"], params["tol"])
    rounds: list[list[NDArray[Any]]] = []
    history: History = {}
    with _progress_bar(n_rounds, metric, verbose) as show:
        for report in _reports(trainer, n_rounds, n_outputs, params["random_state"]):
            losses = {"train": report.train_loss}
            if report.validation_loss is not None:
                losses["validation"] = report.validation_loss
            for part, loss in losses.items():
                if not loss < _DIVERGED_LOSS:
                    raise ValueError(
                        f"The fit diverged in round {len(rounds) + 1}. Lower learning_rate "
                        f"({params['learning_rate']}), or set max_delta_step."
                    )
                history.setdefault(part, {metric: []})[metric].append(loss)
            rounds.append(report.trees)
            show(losses)
            if params["early_stopping"] and stopping.should_stop(
                len(rounds) - 1, losses["validation"]
            ):
                break
    if params["early_stopping"]:
        return Run(rounds[: stopping.best_round + 1], history, stopping.best_loss)
    return Run(rounds, history, None)


def _reports(trainer: Trainer, n_rounds: int, n_outputs: int, seed: int) -> Iterator[RoundReport]:
    pending: deque[Callable[[], RoundReport]] = deque()
    for round_index in range(n_rounds):
        pending.append(trainer.start_round(tree_keys(seed, round_index, n_outputs)))
        if len(pending) > trainer.lookahead:
            yield pending.popleft()()
    while pending:
        yield pending.popleft()()


@contextmanager
def _progress_bar(
    n_rounds: int, metric: str, verbose: int
) -> Iterator[Callable[[dict[str, float]], None]]:
    if not verbose:
        yield lambda losses: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm leaves a thread running

    with Bar(total=n_rounds, unit="round", miniters=1) as bar:

        def show(losses: dict[str, float]) -> None:
            text = ", ".join(f"{part} {metric}={loss:.5g}" for part, loss in losses.items())
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield show
