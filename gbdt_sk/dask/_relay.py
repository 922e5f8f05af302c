"""The first worker's side of all that belongs to the client: progress, callbacks and warnings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gbdt_sk._model.fitted import Model
from gbdt_sk._training.request import is_schedule
from gbdt_sk._training.settings import Settings
from gbdt_sk._training.state import BestRound, ModelMaker, RoundMetrics, Save, TrainingState
from gbdt_sk.callbacks import Callback, Round, TimeBudget
from gbdt_sk.dask._mail import CLIENT, Mailbox


class Saved(NamedTuple):
    model: Model
    best: BestRound | None


class Assembled(NamedTuple):
    """Every worker has started its task."""


class Began(NamedTuple):
    stage: int  # 0, or 1 in a refit
    run: TrainingState
    settings: Settings
    make_model: ModelMaker


class Advanced(NamedTuple):
    metrics: RoundMetrics
    outputs: list[Any] | None  # None if the run does not keep them


class Question(NamedTuple):
    callback: int
    method: str
    round_index: int
    arguments: tuple[Any, ...]


class Warned(NamedTuple):
    message: str
    category: type[Warning]


class Finished(NamedTuple):
    model: Model


class Failed(NamedTuple):
    reason: str


@dataclass(frozen=True)
class Relay:
    """A `ProgressStore` that the client keeps. `stages` has what it kept of earlier attempts."""

    mailbox: Mailbox
    stages: list[Saved | None]
    stage: int = 0

    @property
    def saved(self) -> Model | None:
        return (saved := self.stages[self.stage]) and saved.model

    def for_refit(self) -> "Relay":
        return Relay(self.mailbox, self.stages, 1)

    def identify(self, fingerprints: Callable[[], dict[str, str]]) -> None:
        """It is the same fit."""

    def resume(self, settings: Settings) -> TrainingState:
        saved = self.stages[self.stage]
        assert saved is not None
        run = TrainingState.after(saved.model)
        run.best = saved.best
        return run

    def follow(self, run: TrainingState, settings: Settings, make_model: ModelMaker) -> Save:
        def save(run: TrainingState, is_last: bool) -> None:
            self.mailbox.check()  # a worker on its own receives nothing
            # A later attempt must run that round again, to be told to stop.
            if run.latest and not run.stopped_by_callback:
                self.tell(Advanced(run.latest, run.outputs.get(run.n_run - 1)))

        self.tell(Began(self.stage, run, settings, make_model))
        return save

    def tell(self, news: Any, *, is_urgent: bool = False) -> None:
        if self.mailbox.rank == 0:
            self.mailbox.tell_client(news, is_urgent=is_urgent)

    def warn(self, message: str, category: type[Warning]) -> None:
        self.tell(Warned(message, category))

    def ask(self, question: Question) -> Any:
        self.tell(question, is_urgent=True)
        return self.mailbox.gather(None if self.mailbox.rank else self.mailbox.receive(CLIENT))[0]


class _Watcher(Callback):
    """Stands on the workers for one of the client's callbacks."""

    def __init__(self, relay: Relay, number: int) -> None:
        vars(self).update(_relay=relay, _number=number)  # a TimeBudget is frozen

    def after_round(self, round: Round) -> bool:
        return bool(self._ask("after_round", round.index, round))

    def _ask(self, method: str, index: int, *arguments: Any) -> Any:
        return vars(self)["_relay"].ask(Question(vars(self)["_number"], method, index, arguments))


class _Steerer(_Watcher):
    def learning_rate(self, index: int, rate: float | None) -> Any:
        answer = self._ask("learning_rate", index, index, rate)
        return rate if answer == rate else answer


class _Clock(_Watcher, TimeBudget):
    pass


class _SteeringClock(_Steerer, TimeBudget):
    pass


def stand_in_class(callback: Any) -> type[_Watcher]:
    """The learner treats schedules, and time budgets, apart from other callbacks."""
    if isinstance(callback, TimeBudget):
        return _SteeringClock if is_schedule(callback) else _Clock
    return _Steerer if is_schedule(callback) else _Watcher
