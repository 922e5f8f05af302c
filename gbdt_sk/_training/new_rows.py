"""Whether a warm start has new rows, and the categories that those bring."""

from dataclasses import replace

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.sampling import hash_counters, sample_rows
from gbdt_sk._data import Category, Feature, Schema, Source
from gbdt_sk._data.inference import MAX_ENCODED_CATEGORIES
from gbdt_sk._data.labelled import EncodedData, outcomes
from gbdt_sk._data.matching import match_value
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.widening import find_blank_columns
from gbdt_sk._training.copies import hash_table, hash_values

_FIRST_ROWS, _SAMPLED_TARGETS = 256, 4096


def digest_rows(backend: Backend, data: EncodedData) -> str:
    """Hash the number of rows, the first rows and a sample of the targets. That needs no pass."""
    all_rows = data.all_rows
    first = all_rows.locate(np.arange(min(data.n_rows, _FIRST_ROWS)))
    sampled = sample_rows(0, all_rows, min(data.n_rows, _SAMPLED_TARGETS))
    of_columns = hash_table(backend, data.table.take(first))
    of_targets = hash_values(np.atleast_2d(outcomes(data)[sampled].T).T)
    total = data.n_rows
    for rows, hashes in ((first, of_columns), (sampled, of_targets)):
        total += all_rows.peers.sum(int(hash_counters(hashes, all_rows.numbers(rows)).sum()))
    return f"{total % 2**64:016x}"


def extend_schema(model: Model, found: Schema, source: Source, max_categories: int) -> Schema:
    """Return the model's schema, with what was `found` in the source and is new."""
    step, features = target_statistics_of(model.pipeline), list(model.schema.features)
    encoded = {at for each in (step.statistics if step else ()) for at in each.columns}
    blank = find_blank_columns(model)
    for at, (old, new) in enumerate(zip(model.schema.features, found.features, strict=True)):
        if old.kind != "category" and old.kind == new.kind:
            continue
        if blank[at] and (new.categories or new.kind not in ("category", "ordinal", "number")):
            old = features[at] = replace(new, categories=())
        elif (
            blank[at]
            and new.kind == "number"
            and source.peers.any(source.column(at).content == "number")
        ):
            features[at] = new
            continue
        if old.kind != "category" or not (added := _find_new(old, new, source, at)):
            continue
        room = max(
            (MAX_ENCODED_CATEGORIES if at in encoded else max_categories) - len(old.categories), 0
        )
        if len(added) > room:
            warn_user(
                f"The model has no room for {len(added) - room:,} new categories of "
                f"{source.label(at)}, such as {quote(added[room])}, so they count as missing. Fit "
                "a new model."
            )
        features[at] = replace(old, categories=(*old.categories, *added[:room]))
    return replace(model.schema, features=tuple(features))


def _find_new(old: Feature, new: Feature, source: Source, position: int) -> list[Category]:
    """Return the categories that are no old one in another form, the commonest first."""
    column, index, known = source.column(position), old.index, set[str]()
    is_free_text = column.content == "text" and not column.has_category_dtype
    for code in index.look_up(column)[1] if old.categories else ():
        key = str(column.factors.categories[code])
        if match_value(index, column, code).position is not None or (
            is_free_text and index.respelling_of(key) is not None
        ):
            known.add(key)
    known = source.peers.merge(known, set.union) | index.position_of.keys()
    shares = dict(new.profile.common)
    added = (each for each in new.categories if str(each) not in known)
    return sorted(added, key=lambda each: -shares.get(str(each), 0.0))
