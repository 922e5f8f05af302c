"""What the six classes share: free-form parameters, and one of our estimators within."""

import inspect
import os
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gbdt_sk._estimators.functions import load_model
from gbdt_sk._estimators.learning import learn
from gbdt_sk._estimators.trees import GBDTClassifier, GBDTRegressor, TreeBooster
from gbdt_sk._model.fitted import Model
from gbdt_sk._utils import AnyArray
from gbdt_sk.compat._evaluation import Evaluation
from gbdt_sk.compat._rows import Rows, stack_sets, to_host
from gbdt_sk.compat._translation import Translation


class Translator(BaseEstimator):
    """Takes the `_defaults` and any other keyword, and fits a `_booster_type`."""

    _defaults: ClassVar[dict[str, Any]]
    _booster_type: ClassVar[Any]
    _kind: ClassVar[str]
    _booster: Any

    def __init_subclass__(cls, **options: Any) -> None:
        """Give a class with defaults of its own a signature that shows them."""
        if "_defaults" in vars(cls):

            def __init__(self: Any, **params: Any) -> None:
                self._other_names = ()
                Translator.set_params(self, **cls._defaults | params)

            kind = inspect.Parameter
            named = (
                kind(name, kind.KEYWORD_ONLY, default=value)
                for name, value in cls._defaults.items()
            )
            listed = [
                kind("self", kind.POSITIONAL_OR_KEYWORD),
                *named,
                kind("kwargs", kind.VAR_KEYWORD),
            ]
            vars(__init__)["__signature__"] = inspect.Signature(listed)
            __init__.__qualname__ = f"{cls.__name__}.__init__"
            cls.__init__ = __init__  # type: ignore[method-assign]
        super().__init_subclass__(**options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with any further keywords that were given."""
        names = (*self._defaults, *self._get_param_names(), *self._other_names)
        return {name: getattr(self, name) for name in names}

    def set_params(self, **params: Any) -> Self:
        """Set any parameters. `fit` checks them."""
        for name, value in params.items():
            if name not in self._defaults and name not in self._other_names:
                self._other_names: tuple[str, ...] = (*self._other_names, name)
            setattr(self, name, value)
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of columns in `fit`."""
        return int(self._fitted().n_features_in_)

    @property
    def feature_names_in_(self) -> AnyArray:
        """Their names, if they had any."""
        return np.asarray(self._fitted().feature_names_in_)

    def _given_params(self) -> dict[str, Any]:
        """Leave out those that a subclass has added for itself."""
        own = set(self._get_param_names()) - self._defaults.keys()
        return {name: value for name, value in self.get_params().items() if name not in own}

    def _context(self) -> dict[str, Any]:
        """Return our `device` and `n_jobs`."""
        raise NotImplementedError

    def _train(
        self,
        translation: Translation,
        train: Rows,
        evaluation: Evaluation | None,
        earlier: Any,
        callbacks: list[Any],
    ) -> Any:
        """Return a new booster, which adds to the `earlier` model if there is one."""
        booster = self._booster_type(**translation.ours | self._context())
        if earlier is not None:
            model = self._open(earlier)._predictor.model
            booster.set_params(
                warm_start=True, n_estimators=booster.n_estimators + model.forest.n_rounds
            )
            if train.offset is not None and model.forest.base_scores.any():
                raise ValueError(
                    "With a base_margin or an init_score, only a model that was fitted with one "
                    "can go on."
                )
            booster._set_model(replace(model, has_offset=train.offset is not None))
        sets = [each for each in evaluation.sets if not each.is_training] if evaluation else []
        model = learn(
            booster,
            train.raw(),
            stack_sets(sets),
            has_new_rows=True,
            base_score=translation.base_score,
            follows_lightgbm=translation.follows_lightgbm,
            observer=evaluation.bind if evaluation else None,
            keeps_errors=not evaluation,  # which may keep fewer rounds than they would describe
            callbacks=[*callbacks, evaluation] if evaluation else callbacks,
        )
        # The offsets belong to the library's own way of predicting, and the loss need not pickle.
        booster.set_params(warm_start=False, loss=model.resolved_params["loss"])
        booster._set_model(replace(model, has_offset=False))
        return booster

    def _open(self, model: Any) -> Any:
        """Return the booster of a path, of one of these classes, or of its `get_booster`."""
        booster = load_model(model) if isinstance(model, str | os.PathLike) else model
        booster = booster._fitted() if isinstance(booster, Translator) else booster
        if not isinstance(booster, self._booster_type):
            raise TypeError(
                f"{type(self).__name__} takes a model of a {self._kind} that gbdt_sk fitted, not "
                f"{type(booster).__name__}."
            )
        booster._fitted()
        return booster

    def _fitted(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        vars(self._booster).update(self._context())
        return self._booster

    def _some_rounds(self, first: int, stop: int, has_base: bool = True) -> Any:
        """Return a booster of these rounds. The last one is kept, since packing takes time."""
        booster = self._fitted()
        model, key = booster._predictor.model, (first, stop, has_base)
        if key == (0, booster.n_iter_, True):
            return booster
        last = vars(self).get("_last_rounds")
        if not (last and last[0] is model and last[1] == key):
            self._last_rounds = last = model, key, with_rounds(booster, *key)
        vars(last[2]).update(self._context())
        return last[2]

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_last_rounds"
        }

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags


class Regressing(RegressorMixin):
    """What makes a `Translator` a regressor."""

    _booster_type, _kind = GBDTRegressor, "regressor"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R²."""
        return float(super().score(X, to_host(y), sample_weight))


class Classifying(ClassifierMixin):
    """What makes a `Translator` a classifier."""

    _booster_type, _kind = GBDTClassifier, "classifier"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows whose label is predicted."""
        return float(super().score(X, to_host(y), sample_weight))

    @property
    def classes_(self) -> AnyArray:
        """The labels, sorted."""
        return np.asarray(self._fitted().classes_)

    @property
    def n_classes_(self) -> int:
        """How many they are."""
        return len(self._fitted()._predictor.model.classes)


def with_rounds(booster: TreeBooster, first: int, stop: int, has_base: bool = True) -> Any:
    model: Model = booster._predictor.model
    forest = model.forest.some_rounds(first, stop)
    forest = forest if has_base else replace(forest, base_scores=np.zeros(forest.n_outputs))
    shorter = type(booster)(**booster.get_params())
    shorter._set_model(replace(model, core=forest))
    return shorter
