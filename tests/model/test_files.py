"""Saving, loading and pickling."""

import hashlib
import json
import os
import pickle
import pickletools
import random
import re

import joblib
import numpy as np
import pandas as pd
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBoosterClassifier, load_model
from gbdt_sk._model.files import array, read_file, write_file
from gbdt_sk.exceptions import ModelFormatError
from tests.compare import assert_same_bits, assert_same_model, outputs
from tests.estimators.test_targets import LABELS
from tests.model import released
from tests.tables import mixed_frame, numbers, to_classes

FRAME, Y = mixed_frame(300)
FRAME = FRAME[["x0", "x1", "colour", "town", "when"]]


@pytest.fixture(scope="module")
def model():
    estimator = GBDTClassifier(n_estimators=2, max_depth=3, class_weight={"b": 2}, n_jobs=1)
    y = np.array(list("abc"))[to_classes(Y, 3)]
    return estimator.fit(FRAME, y, X_val=FRAME, y_val=y)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def document(model, path):
    model.save_model(path)
    return read_file(path)


@pytest.fixture(params=["trees", "linear"])
def either_model(request, model):
    if request.param == "trees":
        return model
    return LinearBoosterClassifier().fit(FRAME, model.predict(FRAME))


def through_file(estimator, path):
    estimator.save_model(path)
    return load_model(path)


def through_pickle(estimator, _):
    return pickle.loads(pickle.dumps(estimator))


def through_joblib(estimator, path):
    joblib.dump(estimator, path)
    return joblib.load(path, mmap_mode="r")


ways = pytest.mark.parametrize("reopen", [through_file, through_pickle, through_joblib])


@ways
def test_everything_is_kept(either_model, reopen, path):
    model = either_model
    opened = reopen(model, path)
    assert type(opened) is type(model)
    assert vars(opened).keys() == vars(model).keys()
    for name in vars(model).keys() - {"_predictor"}:
        np.testing.assert_equal(getattr(opened, name), getattr(model, name))
    assert_same_model(opened, model)
    assert_same_bits(outputs(opened, FRAME), outputs(model, FRAME))


@ways
@pytest.mark.parametrize(
    "labels", [*LABELS.values(), np.array([False, True])], ids=[*LABELS, "bool"]
)
def test_labels_keep_their_type(labels, reopen, path):
    fitted = GBDTClassifier(n_estimators=1).fit(FRAME, labels[to_classes(Y, len(labels))])
    np.testing.assert_array_equal(reopen(fitted, path).classes_, labels, strict=True)


@ways
@pytest.mark.filterwarnings("ignore:Check column")  # such a table does look misread
def test_users_text_stays_text(reopen, path):
    texts = ["[{" * 20, 'a,"b"', "line\nbreak", "日本語", "back\\", "1e5", "null", "\ud800"]
    y = np.array(texts * 10, object)
    frame = pd.DataFrame(np.tile(y, (8, 1)).T, columns=pd.Index(texts, dtype=object), dtype=object)
    opened = reopen(GBDTClassifier(n_estimators=9).fit(frame, y), path)
    assert opened.feature_names_in_.tolist() == texts
    assert opened.predict(frame).tolist() == y.tolist()


def test_numpy_parameters_are_saved_as_plain_values(path):
    X, y = numbers(100, 3)
    fitted = GBDTClassifier(
        n_estimators=np.int32(2),
        learning_rate=np.float32(0.5),
        early_stopping=np.False_,
        categorical_features=np.array([False, True, False]),
        class_weight={np.int64(1): np.float64(2)},
        random_state=np.random.RandomState(0),
    ).fit(np.floor(X), to_classes(y, 2))
    opened = through_file(fitted, path)
    assert opened.get_params() == GBDTClassifier().get_params() | {
        "n_estimators": 2,
        "learning_rate": 0.5,
        "early_stopping": False,
        "categorical_features": [False, True, False],
        "class_weight": {1: 2},
        "random_state": None,
    }
    assert opened.resolved_params_ == fitted.resolved_params_


def test_changed_parameters_never_make_a_file_that_will_not_open(path):
    fitted = GBDTRegressor(n_estimators=1).fit(FRAME, Y)
    expected = fitted.predict(FRAME)
    assert np.array_equal(
        through_file(fitted.set_params(loss="poisson"), path).predict(FRAME), expected
    )
    with pytest.raises(TypeError, match="categorical_features"):
        fitted.set_params(categorical_features=[[[0]]]).save_model(path)
    assert load_model(path).loss == "poisson"


def test_a_parameter_of_a_later_version_is_named(document, path):
    document["params"]["novelty"] = 1
    write_file(path, document)
    with pytest.raises(ModelFormatError, match=r"novelty.*upgrade"):
        load_model(path)


def test_a_file_never_chooses_a_device(model, path):
    through_pickle(model, path).set_params(device="cuda:3").save_model(path)
    assert "cuda" not in path.read_text()
    assert load_model(path).device == "cpu"
    assert load_model(path, device="cuda:1").device == "cuda:1"
    with pytest.raises(ValueError, match="device"):
        load_model(path, device="gpu")


def test_a_pickle_names_only_public_classes(either_model):
    model = either_model
    texts = {arg for _, arg, _ in pickletools.genops(pickle.dumps(model)) if isinstance(arg, str)}
    assert {text for text in texts if text.startswith("gbdt_sk")} == {"gbdt_sk"}


def test_a_pickle_keeps_other_attributes_and_gains_new_parameters(model):
    state = model.__getstate__() | {"note": "mine"}
    del state["reg_alpha"]
    opened = GBDTClassifier.__new__(GBDTClassifier)
    opened.__setstate__(state)
    assert (opened.note, opened.reg_alpha) == ("mine", 0)
    assert through_pickle(GBDTRegressor(max_depth=2), None).max_depth == 2


def test_a_damaged_or_newer_pickle_is_refused(model):
    state = through_pickle(model, None).__getstate__()
    state["_gbdt_sk"]["model"]["forest"]["left"][0] = 255
    with pytest.raises(ModelFormatError, match="child"):
        GBDTClassifier().__setstate__(state)
    state["_gbdt_sk"]["format_version"] = 99
    with pytest.raises(ModelFormatError, match="newer"):
        GBDTClassifier().__setstate__(state)


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_save_leaves_the_old_file_whole(model, path, failing, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, failing, fail)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        model.save_model(path)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [(path.name, "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_follows_a_link_and_keeps_the_mode(model, path):
    path.touch(mode=0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    model.save_model(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load_model(path).n_iter_ == 2


def test_every_truncation_is_refused(document, path):
    data = path.read_bytes()
    for length in [*range(0, len(data), 97), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(ModelFormatError):
            load_model(path)


def test_a_flipped_bit_is_refused_wherever_it_is(path):
    GBDTRegressor(n_estimators=1, max_depth=1, max_bin=4).fit(FRAME[["x0"]], Y).save_model(path)
    data = path.read_bytes()
    ends_of_floats = [each.end() - 1 for each in re.finditer(rb"\.\d{15,}", data)]
    version = data.index(b'"format_version":8') + 17
    flips = [(at, at % 8) for at in range(len(data))]
    flips += [(at, bit) for at in [*ends_of_floats, version] for bit in range(8)]
    for at, bit in flips:
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
        with pytest.raises(ModelFormatError):
            load_model(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r'"n_jobs":1', '"n_jobs":2', "does not match its checksum"),
        (r',"checksum":"\w+"', "", "does not match its checksum"),
        (r'"format_version":8', '"format_version":3', "exactly the fields"),
    ],
)
def test_an_edited_file_is_refused(document, path, old, new, cause):
    path.write_text(re.sub(old, new, path.read_text()))
    with pytest.raises(ModelFormatError, match=cause):
        load_model(path)


def test_another_layout_is_no_damage(path):
    model = GBDTRegressor(n_estimators=2).fit(FRAME.rename(columns={"x0": "größe"}), Y)
    model.save_model(path)
    text = json.dumps(json.loads(path.read_bytes()), indent=4) + "\n"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert_same_model(load_model(path), model)


@pytest.mark.parametrize("twice", [["a", "a"], [1, "1"], [1, 1.0]])
def test_a_category_listed_twice_is_refused(document, path, twice):
    document["model"]["features"][2]["levels"][:2] = twice
    write_file(path, document)
    with pytest.raises(ModelFormatError, match="lists a category twice"):
        load_model(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"learner": {}}', "not a gbdt_sk model"),
        (b"[]", "not a gbdt_sk model"),
        (pickle.dumps([]), "pickle"),
        (b"\xff\xfe", "not JSON"),
        (b"9" * 100_000, "not JSON"),
        (b"[" * 100_000, "nesting"),
        (b'{"format": "gbdt_sk", "format_version": 9}', "newer.*Upgrade"),
    ],
    ids=range(7),
)
def test_other_files_are_refused(data, cause, path):
    path.write_bytes(data)
    with pytest.raises(ModelFormatError, match=cause):
        load_model(path)


def test_a_file_over_the_size_limit_is_not_read(path):
    with path.open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(ModelFormatError, match="larger than the limit"):
        load_model(path)


def chain(depth):
    """A tree in which every right child is split again."""
    is_split = [node % 2 == 0 for node in range(2 * depth)] + [False]
    zeros = [0] * len(is_split)
    return dict.fromkeys(("value", "gain", "cover", "level_counts"), zeros) | {
        "tree_sizes": [len(is_split)],
        "feature": [each - 1 for each in is_split],
        "cut": [each - 1 for each in is_split],
        "left": [each * (node + 1) for node, each in enumerate(is_split)],
        "missing_left": is_split,
    }


def test_the_limit_on_depth(path):
    X, y = numbers(50, 1)
    GBDTRegressor(n_estimators=1).fit(X, y).save_model(path)
    document = read_file(path)
    document["model"]["forest"] |= chain(4096)
    write_file(path, document)
    assert load_model(path).apply([[9.0]]).item() == 2 * 4096
    document["model"]["forest"] |= chain(4097)
    write_file(path, document)
    with pytest.raises(ModelFormatError, match="deeper than the limit"):
        load_model(path)


@pytest.mark.parametrize(
    ("part", "field", "change", "cause"),
    [
        ("classes", "values", lambda _: [f"{n:05}" for n in range(65_537)], "65,536 classes"),
        ("classes", "values", lambda _: ["a" * 10**5, *map(str, range(999))], "longer than"),
        ("forest", "tree_sizes", lambda old: [2**31 - 1] * len(old), "limit of .* nodes"),
        ("forest", "tree_sizes", lambda old: [10**8] * len(old), "instead of"),
        ("forest", "cuts", lambda old: [list(range(65_535)), *old[1:]], "limit of 65,534 cuts"),
        ("forest", "feature", lambda old: [5, *old[1:]], "feature is out of range"),
        ("forest", "cut", lambda old: [255] * len(old), "cut is out of range"),
        ("forest", "left", lambda old: [99, *old[1:]], "child is out of range"),
        ("forest", "left", lambda old: [0, *old[1:]], "value has .* items instead of"),
        ("forest", "cover", lambda old: [1e308] * len(old), "cover is not finite"),
        ("forest", "left", lambda old: [3, *old[1:]], "no tree"),
        ("forest", "listed_levels", lambda old: [255] * len(old), "category is out of range"),
    ],
)
def test_bad_structure_is_named(document, path, part, field, change, cause):
    document["model"][part][field] = change(document["model"][part][field])
    write_file(path, document)
    with pytest.raises(ModelFormatError, match=cause):
        load_model(path)


JUNK = [
    None,
    True,
    -1,
    0,
    1,
    3,
    255,
    2**31,
    10**400,
    0.5,
    1e308,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    {},
]


def mutate(document, rng):
    holder, key = document, rng.choice(["model"] * 20 + list(document))
    while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.9:
        holder = holder[key]
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        is_model = isinstance(holder, dict) and "features" in holder
        key = keys[-1] if is_model and rng.random() < 0.5 else rng.choice(keys)
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(JUNK)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mutated_file_is_refused_or_works(either_model, path):
    either_model.save_model(path)
    text, rng, outcomes = json.dumps(read_file(path), separators=(",", ":")), random.Random(0), []
    for turn in range(1500):
        if turn % 3:
            mutate(changed := json.loads(text), rng)
            data = json.dumps(changed, separators=(",", ":")).encode()
        else:
            data = bytearray(text.encode())
            data[rng.randrange(len(data))] = rng.randrange(256)
        # With a right checksum, as a faulty writer would give it.
        path.write_bytes(data[:-1] + f',"checksum":"{hashlib.sha256(data).hexdigest()}"}}'.encode())
        try:
            opened = load_model(path)
        except ModelFormatError:
            outcomes.append("refused")
            continue
        if np.array_equal(getattr(opened, "feature_names_in_", FRAME.columns), FRAME.columns):
            try:
                assert opened.predict(FRAME).shape == (300,)
                outcomes.append("works")
            except ValueError as error:  # a valid model, but of other data
                outcomes.append(re.search("overflows|Cannot use column", str(error))[0])
    assert outcomes.count("refused") > 800
    assert outcomes.count("works") > 50


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("derived", "derived"),
        ("linear-leaves", "forest terms"),
        ("normal", "errors"),
        ("cox", "baseline"),
        ("aft", "baseline"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a valid slope or scale may overflow
def test_a_mutated_part_is_refused_or_works(name, place, path):
    released.fit(name, "cpu").save_model(path)
    document, rng, n_refused = read_file(path), random.Random(0), 0
    *outer, field = place.split()
    holder = document["model"][outer[0]] if outer else document["model"]
    text, rows = json.dumps(holder[field]), released.TABLES.get(name, released.FRAME)[:20]
    for _ in range(300):
        changed = {"model": json.loads(text)}
        mutate(changed, rng)
        holder[field] = changed.get("model")
        data = json.dumps(document, separators=(",", ":")).encode()
        path.write_bytes(data[:-1] + f',"checksum":"{hashlib.sha256(data).hexdigest()}"}}'.encode())
        try:
            opened = load_model(path)
        except ModelFormatError:
            n_refused += 1
            continue
        assert opened.predict(rows).shape == (20,)
        if field == "baseline" and holder[field]:
            assert opened.predict_survival_function(rows, [1, 9]).shape == (20, 2)
        elif field == "errors" and holder[field]:
            assert opened.predict_interval(rows, 0.4).shape == (20, 2)
    assert 200 < n_refused < 300


def test_a_pickle_takes_few_bytes_a_node():
    fitted = GBDTRegressor(preset="plain", max_bin=32).fit(*numbers(3000, 4))
    assert len(pickle.dumps(fitted)) < 15 * len(fitted.get_tree_table()["node"])


@pytest.mark.parametrize(
    "packed",
    [
        {"type": "float64", "base64": "AAAA"},
        {"type": "float64", "base64": "AAAAAAAA+H8="},  # NaN
        {"type": "float64", "base64": "AAAAAAA AAAA="},
        {"type": "float64", "base64": "é"},
        {"type": "int64", "base64": "AAAAAAAAAAA="},
        {"type": "object", "base64": "AAAAAAAAAAA="},
        {"type": ["float64"], "base64": ""},
        {"type": "float64", "base64": 3},
        {"type": "float64"},
    ],
    ids=str,
)
def test_a_packed_list_is_checked(packed):
    assert array({"type": "float32", "base64": "AADAPw=="}, "value", np.float64).tolist() == [1.5]
    with pytest.raises(ModelFormatError, match="value"):
        array(packed, "value", np.float64)
