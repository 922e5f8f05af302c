"""The user's columns in a document: their names, kinds, categories and profiles."""

from typing import Any, get_args

from gbdt_sk._data import Feature, Kind, Schema
from gbdt_sk._data.profiles import Profile
from gbdt_sk._data.scalars import to_category
from gbdt_sk._model.files import SCALARS, is_scalar, items, record, require

_PROFILE_FIELDS = "has_zone", "common", "shares", "dropped_share", "lookalikes", "missing_texts"


def write_schema(schema: Schema) -> dict[str, Any]:
    return {
        "feature_names": schema.names and list(schema.names),
        "other_names": schema.other_names and list(schema.other_names),
        "features": [
            {"kind": each.kind, "levels": list(each.values), "profile": _write_profile(each)}
            for each in schema.features
        ],
    }


def read_schema(names: Any, other_names: Any, features: Any) -> Schema:
    require(type(features) is list and features, "features is not a list of columns")
    names = read_names(names, "feature_names", len(features))
    require(names is None or len(set(names)) == len(names), "a feature's name is repeated")
    require(names is None or other_names is None, "it has both feature_names and other_names")
    other_names = read_names(other_names, "other_names", len(features))
    return Schema(tuple(map(_read_feature, features)), names, other_names)


def read_names(names: Any, field: str, count: int | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    require(len(items(names, field, str)) == count, f"{field} does not match the columns")
    return tuple(names)


def _read_feature(document: Any) -> Feature:
    kind, levels, profile = record(document, "a feature", "kind", "levels", "profile")
    values = tuple(items(levels, "levels", *SCALARS))
    require(kind in get_args(Kind), "a feature's kind is unknown")
    require(kind in ("category", "ordinal") or not values, "a numeric feature has categories")
    is_plain = len(types := set(map(type, values))) == 1 and types <= {str, int}
    keys = set(values) if is_plain else {str(to_category(value)) for value in values}
    require(len(keys) == len(values), "a feature lists a category twice")
    categories, order = ((), values) if kind == "ordinal" else (values, ())
    return Feature(kind, categories, order, _read_profile(profile))


def _write_profile(feature: Feature) -> dict[str, Any] | None:
    profile = feature.profile
    if profile == Profile():
        return None
    return {
        "has_zone": profile.has_zone,
        "common": [key for key, _ in profile.common],
        "shares": [share for _, share in profile.common],
        "dropped_share": profile.dropped_share,
        "lookalikes": list(profile.lookalikes),
        "missing_texts": list(profile.missing_texts),
    }


def _read_profile(document: Any) -> Profile:
    if document is None:
        return Profile()
    has_zone, common, shares, dropped, *texts = record(document, "a profile", *_PROFILE_FIELDS)
    require(is_scalar(has_zone, bool, type(None)), "has_zone is not true, false or null")
    common, lookalikes, missing_texts = (items(each, "a profile", str) for each in (common, *texts))
    require(len(items(shares, "shares", float)) == len(common), "shares does not match common")
    require(is_scalar(dropped, float), "dropped_share is not a number")
    require(all(0 <= share <= 1 for share in (*shares, dropped)), "a share is out of range")
    pairs = tuple(zip(common, shares, strict=True))
    return Profile(has_zone, pairs, dropped, tuple(lookalikes), tuple(missing_texts))
