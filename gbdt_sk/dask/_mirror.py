"""The client's side of the relay: it follows a fit across attempts, and runs its callbacks."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from gbdt_sk._data.messages import warn_user
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.boosting import asks_to_stop, progress_bar
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk.dask._relay import Advanced, Began, Question, Saved, Warned


class Mirror:
    def __init__(self, callbacks: list[Any], verbose: int) -> None:
        self._callbacks, self._verbose, self._started = callbacks, verbose, time.monotonic()
        self._began: Began | None = None
        self._stages: dict[int, Began] = {}  # a new attempt's run counts from its first round
        self._stage = 0
        self._answers: dict[Any, Any] = {}  # so that no callback sees a round twice
        self._warned: set[Warned] = set()
        self._bar = ExitStack()
        self._show: Any = None

    @property
    def progress(self) -> int:
        return sum(each.run.n_run for each in self._stages.values())

    def take(self, news: Began | Advanced | Warned) -> None:
        if isinstance(news, Began):
            self.close()
            self._began, self._stage = news, news.stage
        elif isinstance(news, Advanced):
            self._advance(news)
        elif news not in self._warned:
            self._warned.add(news)
            warn_user(*news)

    def answer(self, question: Question) -> Any:
        key = self._stage, question.callback, question.method, question.round_index
        if key not in self._answers:
            callback = self._callbacks[question.callback]
            if question.method == "learning_rate":
                self._answers[key] = callback.learning_rate(*question.arguments)
            else:
                round = replace(question.arguments[0], seconds=time.monotonic() - self._started)
                self._answers[key] = asks_to_stop(callback, round)
        return self._answers[key]

    def saved_stages(self) -> list[Saved | None]:
        """Return what another attempt goes on from. A linear model's descent starts again."""
        saved: list[Saved | None] = [None, None]
        for stage, run, settings, make_model in self._stages.values():
            if isinstance(settings, TreeSettings):
                saved[stage] = Saved(make_model(run, run.n_run), run.best)
        return saved

    def model_so_far(self) -> Model | None:
        """In a refit, that is the model of the stopping run."""
        if 0 not in self._stages:
            return None
        _, run, _, make_model = self._stages[0]
        return make_model(run, run.n_kept)

    def close(self) -> None:
        self._bar.close()
        self._show = None

    def _advance(self, news: Advanced) -> None:
        assert self._began is not None
        _, run, settings, _ = self._began
        if self._show is None:
            n_left = settings.n_estimators - run.n_run
            self._show = self._bar.enter_context(progress_bar(n_left, self._verbose))
        if news.outputs is not None:
            run.outputs[run.n_run] = news.outputs
        run.record(news.metrics, settings)
        self._stages[self._stage] = self._began
        self._show(news.metrics.values)
