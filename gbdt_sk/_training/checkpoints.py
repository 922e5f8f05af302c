"""Saving a fit of trees as it goes, and resuming it."""

import dataclasses
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._backends.sampling import hash_counters
from gbdt_sk._data import Schema
from gbdt_sk._data.labelled import EncodedData, outcomes
from gbdt_sk._data.messages import warn_user
from gbdt_sk._model.document import read_model, stamp, unstamp, write_model
from gbdt_sk._model.files import is_scalar, read_file, record, require, write_file
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._training.copies import hash_table, hash_values
from gbdt_sk._training.settings import LATER_PARAMETERS, Settings
from gbdt_sk._training.state import BestRound, ModelMaker, Save, TrainingState
from gbdt_sk._utils import spans
from gbdt_sk.callbacks import Checkpoint

_HASHED_CELLS = 1 << 20
# The fingerprint that the default preset's checkpoints have had since format 4.
RECIPE = "the preset's recipe"


class CheckpointFile:
    """A `ProgressStore` in a file."""

    def __init__(self, options: Checkpoint) -> None:
        self._options, self._path = options, Path(options.path).absolute()
        self._fingerprints: dict[str, str] = {}
        self.saved: list[Model] = []
        if self._path.is_dir() or not os.access(self._path.parent, os.W_OK):
            raise OSError(f"Cannot write the checkpoint {os.fspath(options.path)!r}.")
        if options.resume and self._path.exists():
            content = read_file(self._path)
            others = content.pop("other_folds", []) if isinstance(content, dict) else []
            require(isinstance(others, list), "other_folds is not a list")
            names = "fingerprints", "best", "model"
            self._saved_fingerprints, self._saved_best, document = unstamp(content, *names)
            others = [unstamp(content | {"model": each}, *names)[-1] for each in others]
            self.saved = [read_model(each) for each in (document, *others)]
            are_forests = (isinstance(each.core, Forest) for each in self.saved)
            require(all(are_forests), "a checkpoint has no trees")
            require(isinstance(self._saved_fingerprints, dict), "fingerprints is not an object")

    @property
    def recipe(self) -> int:
        """The version of the default preset that the saved fit began with."""
        recipe = self._saved_fingerprints.get(RECIPE, "3")
        require(recipe in ("3", "4", "5", "6"), "the checkpoint's recipe is unknown")
        return int(recipe)

    def for_run(self, name: str) -> "CheckpointFile":
        """A later run has a file of its own, which is worth nothing without the first."""
        path = self._path.with_name(f"{self._path.name}.{name}")
        if not self.saved:
            with suppress(PermissionError):
                path.unlink(missing_ok=True)
        resume = bool(self.saved)
        return CheckpointFile(dataclasses.replace(self._options, path=path, resume=resume))

    def identify(self, fingerprints: Callable[[], dict[str, str]]) -> None:
        self._fingerprints = fingerprints()

    def resume(self, settings: Settings) -> TrainingState:
        """Check that this is the fit that was saved, and return how far it had come."""
        state = TrainingState.after(self.saved[0])
        was = LATER_PARAMETERS | self.saved[0].resolved_params | self._saved_fingerprints
        now = settings.as_params() | self._fingerprints
        changed = [name for name in now if name != "n_estimators" and was.get(name) != now[name]]
        changed += self._saved_fingerprints.keys() - now.keys()
        changed += ["n_estimators"] * (settings.n_estimators < state.n_run)
        if changed:
            raise ValueError(
                f"The checkpoint {os.fspath(self._options.path)!r} is of another fit, which "
                f"differs in: {', '.join(changed)}. Use another path, or replace it: resume=False."
            )
        if settings.early_stopping:
            fields = dataclasses.fields(BestRound)
            values = record(self._saved_best, "best", *(field.name for field in fields))
            types: list[Any] = [field.type for field in fields]
            require(all(map(is_scalar, values, types)), "best is wrong")
            state.best = BestRound(*values)
            require(0 <= state.best.index < state.n_run, "the best round is out of range")
        return state

    def follow(self, state: TrainingState, settings: Settings, make_models: ModelMaker) -> Save:
        def save(state: TrainingState, is_last: bool) -> None:
            if is_last or state.n_run % self._options.every == 0:
                best = state.best and dataclasses.asdict(state.best)
                model, *others = map(write_model, make_models(state, state.n_run))
                content = stamp(fingerprints=self._fingerprints, best=best, model=model)
                self._write(content | ({"other_folds": others} if others else {}))

        return save

    def _write(self, content: dict[str, Any]) -> None:
        try:
            write_file(self._path, content)
        except PermissionError as error:  # Windows cannot replace a file that is open
            warn_user(
                f"The checkpoint was not saved this time, and the fit goes on: {error}. Another "
                "program may have the file open."
            )


def open_checkpoint(callbacks: list[Any]) -> CheckpointFile | None:
    checkpoints = [each for each in callbacks if isinstance(each, Checkpoint)]
    if len(checkpoints) > 1:
        raise ValueError("callbacks may have only one Checkpoint.")
    return CheckpointFile(checkpoints[0]) if checkpoints else None


def fingerprint(*values: Any) -> str:
    digest = hashlib.sha256()
    for value in values:
        is_array = isinstance(value, np.ndarray)
        digest.update(np.ascontiguousarray(value).tobytes() if is_array else ascii(value).encode())
    return digest.hexdigest()


def fingerprint_data(backend: Backend, schema: Schema, parts: list[EncodedData]) -> str:
    """Digest the columns and the rows. Checkpoints hold the result, so the text is fixed."""
    features = [f"Feature(kind={f.kind!a}, levels={f.categories!a})" for f in schema.features]
    listed = ", ".join(features) + "," * (len(features) == 1)
    rows = [_fingerprint_rows(backend, part) for part in parts]
    text = f"Schema(features=({listed}), names={schema.names!a}){rows!a}"
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint_spread(backend: Backend, schema: Schema, parts: list[EncodedData]) -> str:
    """Like `fingerprint_data`, but the same however the rows are spread among processes."""
    totals = []
    for part in parts:
        extras = outcomes(part), part.weights.or_ones(), part.offsets
        hashes = hash_values(np.column_stack([each for each in extras if each is not None]))
        hashes += hash_counters(0, hash_table(backend, part.table))
        hashes += np.uint64(0) if part.groups is None else part.groups
        totals.append(
            part.all_rows.peers.sum(int(hash_counters(hashes, part.all_rows.numbers()).sum()))
            % 2**64
        )
    return fingerprint(fingerprint_data(backend, schema, []), totals)


def _fingerprint_rows(backend: Backend, data: EncodedData) -> str:
    table = data.table
    if table.sparse is None:
        blocks = spans(table.n_rows, _HASHED_CELLS // table.n_columns)
        cells = [fingerprint(_canonical(read_on_host(backend, table, rows))) for rows in blocks]
    else:
        layout = (each.astype(np.int64) for each in (table.sparse.indptr, table.sparse.indices))
        cells = [fingerprint(*layout, _canonical(table.sparse.data))]
    return fingerprint(cells, outcomes(data), data.weights.values, data.offsets, data.queries)


def _canonical(values: Any) -> Any:
    """Return the values as float64, with one bit pattern for every NaN."""
    return np.where(values == values, values.astype(np.float64), np.nan)
