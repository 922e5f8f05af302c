"""A fit's progress, callbacks and warnings, which live on the client and so outlive any worker.

The worker of rank 0 sends events through a `ProgressReporter`, to the client's `ProgressTracker`.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from gbdt_sk._data.messages import warn_user
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.boosting import asks_to_stop, progress_bar
from gbdt_sk._training.checkpoints import open_checkpoint
from gbdt_sk._training.request import is_schedule
from gbdt_sk._training.settings import Settings, TreeSettings
from gbdt_sk._training.state import BestRound, ModelMaker, RoundMetrics, Save, TrainingState
from gbdt_sk.callbacks import Callback, Checkpoint, Round, TimeBudget
from gbdt_sk.dask._transport import CLIENT, Communicator


class SavedRun(NamedTuple):
    """The rounds that earlier attempts finished."""

    models: list[Model]  # one for each fold
    best: BestRound | None


class WorkersReady(NamedTuple):
    """Event: every worker has started its task."""


class RunStarted(NamedTuple):
    """Event: boosting has begun, or resumed."""

    stage: str  # the run's name; the first has none
    run: TrainingState
    settings: Settings
    make_models: ModelMaker


class RoundFinished(NamedTuple):
    """Event: a round was added."""

    metrics: RoundMetrics
    outputs: list[Any] | None  # None if the run does not keep them


class CallbackRequest(NamedTuple):
    """Event: the workers wait for the client to call a method of a callback."""

    callback: int  # its position in `callbacks`
    method: str
    round_index: int
    arguments: tuple[Any, ...]


class RunIdentified(NamedTuple):
    """Event: what a checkpoint is to know the run by."""

    stage: str
    fingerprints: dict[str, str]


class RunEnded(NamedTuple):
    """Event: the latest round was the last."""


class FileRequest(NamedTuple):
    """Event: the workers wait for the models in the checkpoint of a run that follows a stage."""

    stage: str
    name: str


class ResumeRequest(NamedTuple):
    """Event: the workers wait for the client to check a checkpoint, and give its best round."""

    stage: str
    settings: Settings


Request: TypeAlias = CallbackRequest | FileRequest | ResumeRequest


class WarningRaised(NamedTuple):
    """Event: the fit has a warning for the user."""

    message: str
    category: type[Warning]


@dataclass(frozen=True)
class ProgressReporter:
    """The workers' `ProgressStore`. `stages` has what the client saved of earlier attempts."""

    communicator: Communicator
    stages: dict[str, SavedRun]
    on_file: list[Model] | None  # the models in this run's checkpoint; None without a `Checkpoint`
    stage: str = ""

    @property
    def saved(self) -> list[Model]:
        return saved.models if (saved := self.stages.get(self.stage)) else self.on_file or []

    def for_run(self, name: str) -> "ProgressReporter":
        on_file = None if self.on_file is None else self.ask(FileRequest(self.stage, name))
        return ProgressReporter(self.communicator, self.stages, on_file, f"{self.stage}.{name}")

    def identify(self, fingerprints: Callable[[], dict[str, str]]) -> None:
        """Only a checkpoint needs them: an attempt always resumes the same fit."""
        if self.on_file is not None:
            self.report(RunIdentified(self.stage, fingerprints()))

    def resume(self, settings: Settings) -> TrainingState:
        run, saved = TrainingState.after(self.saved[0]), self.stages.get(self.stage)
        run.best = saved.best if saved else self.ask(ResumeRequest(self.stage, settings))
        return run

    def follow(self, run: TrainingState, settings: Settings, make_models: ModelMaker) -> Save:
        def save(run: TrainingState, is_last: bool) -> None:
            self.communicator.check()  # a lone worker never calls `receive`, which would check
            # A round that a callback stopped is not saved: a retry reruns it, and so stops too.
            if run.latest and not run.stopped_by_callback:
                self.report(RoundFinished(run.latest, run.outputs.get(run.n_run - 1)))
            if is_last:
                self.report(RunEnded())

        self.report(RunStarted(self.stage, run, settings, make_models))
        return save

    def report(self, event: Any, *, is_urgent: bool = False) -> None:
        if self.communicator.rank == 0:
            self.communicator.send_event(event, is_urgent=is_urgent)

    def warn(self, message: str, category: type[Warning]) -> None:
        self.report(WarningRaised(message, category))

    def ask(self, request: Request) -> Any:
        """Return the client's answer, on every worker."""
        self.report(request, is_urgent=True)
        answer = None if self.communicator.rank else self.communicator.receive(CLIENT)
        return self.communicator.gather(answer)[0]


class _CallbackProxy(Callback):
    """Forwards the workers' calls to one of the client's callbacks."""

    def __init__(self, reporter: ProgressReporter, number: int) -> None:
        vars(self).update(_reporter=reporter, _number=number)  # a TimeBudget is frozen

    def after_round(self, round: Round) -> bool:
        return bool(self._ask("after_round", round.index, round))

    def _ask(self, method: str, index: int, *arguments: Any) -> Any:
        request = CallbackRequest(vars(self)["_number"], method, index, arguments)
        return vars(self)["_reporter"].ask(request)


class _ScheduleProxy(_CallbackProxy):
    """The proxy of a callback that sets the learning rate."""

    def learning_rate(self, index: int, rate: float | None) -> Any:
        answer = self._ask("learning_rate", index, index, rate)
        return rate if answer == rate else answer


def proxy_class(callback: Any) -> type[_CallbackProxy]:
    """Choose a proxy of the callback's kind: training treats schedules and time budgets apart."""
    proxy = _ScheduleProxy if is_schedule(callback) else _CallbackProxy
    if isinstance(callback, TimeBudget):
        return type("TimeBudgetProxy", (proxy, TimeBudget), {"seconds": callback.seconds})
    return proxy


class ProgressTracker:
    """The client's record of a fit across attempts. It runs the callbacks and the progress bar."""

    def __init__(self, callbacks: list[Any], verbose: int) -> None:
        self.callbacks = [each for each in callbacks if not isinstance(each, Checkpoint)]
        self._verbose, self._started = verbose, time.monotonic()
        self._files = {"": file} if (file := open_checkpoint(callbacks)) else {}  # by stage
        self._current: RunStarted | None = None
        self._stages: dict[str, RunStarted] = {}  # a run enters once it has finished a round
        self._answers: dict[Any, Any] = {}
        self._warned: set[WarningRaised] = set()
        self._bar = ExitStack()
        self._show: Any = None

    @property
    def n_rounds(self) -> int:
        return sum(each.run.n_run for each in self._stages.values())

    @property
    def on_file(self) -> list[Model] | None:
        return self._files[""].saved if self._files else None

    def handle(
        self, event: RunIdentified | RunStarted | RoundFinished | RunEnded | WarningRaised
    ) -> None:
        if isinstance(event, RunIdentified):
            self._files[event.stage].identify(lambda: event.fingerprints)
        elif isinstance(event, RunStarted):
            self.close()
            self._current = event
        elif isinstance(event, RoundFinished):
            self._record_round(event)
            self._save(is_last=False)
        elif isinstance(event, RunEnded):
            self._save(is_last=True)
        elif event not in self._warned:
            self._warned.add(event)
            warn_user(*event)

    def answer(self, request: Request) -> Any:
        """A callback that an earlier attempt asked is not called again."""
        if isinstance(request, FileRequest):
            if (stage := f"{request.stage}.{request.name}") not in self._files:
                self._files[stage] = self._files[request.stage].for_run(request.name)
            return self._files[stage].saved
        if isinstance(request, ResumeRequest):
            return self._files[request.stage].resume(request.settings).best
        stage = self._current.stage if self._current else ""
        key = stage, request.callback, request.method, request.round_index
        if key not in self._answers:
            callback = self.callbacks[request.callback]
            if request.method == "learning_rate":
                self._answers[key] = callback.learning_rate(*request.arguments)
            else:
                round = replace(request.arguments[0], seconds=time.monotonic() - self._started)
                self._answers[key] = asks_to_stop(callback, round)
        return self._answers[key]

    def saved_stages(self) -> dict[str, SavedRun]:
        """Return the runs that a new attempt resumes. A linear model starts again."""
        saved = {}
        for stage, run, settings, make_models in self._stages.values():
            if isinstance(settings, TreeSettings):
                saved[stage] = SavedRun(make_models(run, run.n_run), run.best)
        return saved

    def model_so_far(self) -> Model | None:
        """Return the model of the finished rounds: during a refit, the stopping run's first."""
        if "" not in self._stages:
            return None
        _, run, _, make_models = self._stages[""]
        return make_models(run, run.n_kept)[0]

    def close(self) -> None:
        self._bar.close()
        self._show = None

    def _save(self, is_last: bool) -> None:
        assert self._current is not None
        stage, run, settings, make_models = self._current
        if self._files and run.latest:
            self._files[stage].follow(run, settings, make_models)(run, is_last)

    def _record_round(self, event: RoundFinished) -> None:
        assert self._current is not None
        stage, run, settings, _ = self._current
        if self._show is None:
            n_left = settings.n_estimators - run.n_run
            self._show = self._bar.enter_context(progress_bar(n_left, self._verbose))
        if event.outputs is not None:
            run.outputs[run.n_run] = event.outputs
        run.record(event.metrics, settings)
        self._stages[stage] = self._current
        self._show(event.metrics.values)
