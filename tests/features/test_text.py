"""Columns of free text."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk._data.table import MAX_TEXT_CHARACTERS
from gbdt_sk._features import text
from gbdt_sk._features.ridge import solve_ridge
from gbdt_sk._features.terms import find_terms
from tests.compare import assert_same_forest, inputs_of
from tests.peers.threads import fit_together
from tests.tables import shop, uniform

FRAME, PARTS, NOISE = shop()
FRAME, LABELS = FRAME[["price", "note"]], PARTS["text"] > 0
SCRIPTS = {"Chinese": (0x4E00, ""), "Thai": (0x0E01, ""), "Russian": (0x0430, " ")}


def classifier(**params):
    return GBDTClassifier(**{"text_features": ["note"], "n_estimators": 10} | params)


def word_keys(sentence):
    keys, _ = find_terms([sentence])
    return set(keys[keys % 2 == 0].tolist())


def stored_keys(model):
    return set(model._predictor.model.pipeline.derived.derivations[0].keys.tolist())


def assert_learns(model, frame):
    model.fit(frame[:900], LABELS[:900])
    assert roc_auc_score(LABELS[900:], model.predict_proba(frame[900:])[:, 1]) > 0.98


def test_a_word_is_learnt_and_credited_to_its_column(device):
    assert_learns(model := classifier(device=device), FRAME)
    assert model.resolved_params_["derived_features"] == ["text"]
    assert list(inputs_of(model, FRAME)) == [
        "price",
        "length(note)",
        "words(note)",
        "characters(note)",
    ]
    assert model.feature_importances_[1] > 0.95
    values = model.shap_values(FRAME[:50])
    np.testing.assert_allclose(values.sum(axis=1), model.decision_function(FRAME[:50]))
    assert np.abs(values[:, 1]).mean() > 10 * np.abs(values[:, 0]).mean()
    np.testing.assert_array_equal(model.predict_proba(FRAME[:1]), model.predict_proba(FRAME)[:1])


@pytest.mark.parametrize("script", SCRIPTS)
def test_sentences_are_found_and_learnt_in_any_script(script):
    first, space = SCRIPTS[script]
    letters = {ord("a") + at: first + at for at in range(26)} | {ord(" "): space}
    frame = FRAME.assign(note=[each.translate(letters) for each in FRAME["note"]])
    assert_learns(classifier(text_features=None, derived_features=["text"]), frame)


def test_sentences_are_found_among_many_placeholders():
    frame = FRAME.assign(note=FRAME["note"].where(NOISE < 0.025, "none"))
    model = classifier(text_features=None, derived_features=np.array(["text"])).fit(frame, LABELS)
    assert "words(note)" in inputs_of(model, frame)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("preset", ["plain", "accurate"])
def test_unused_sentences_warn_of_both_ways(preset, dtype):
    model = GBDTClassifier(preset=preset, n_estimators=1)
    with pytest.warns(UserWarning, match=r"sentences.*text_features=\['note'\].*preset=\"best\""):
        model.fit(FRAME.astype({"note": dtype}), LABELS)
    model.set_params(categorical_features=["note"]).fit(FRAME, LABELS)  # warnings are errors


@pytest.mark.parametrize(
    "pattern", ["{0}", "user{0}@mail.example.org", "Ann Lee{0}", "head of unit {1}", "a-b-c-{0}-d"]
)
def test_ids_names_and_repeated_phrases_are_categories(pattern):
    frame = FRAME.assign(note=[pattern.format(f"x{at}", at % 50) for at in range(len(FRAME))])
    model = classifier(text_features=None, derived_features=["text"], n_estimators=1)
    assert model.fit(frame, LABELS)._predictor.model.schema.features[1].kind == "category"


def test_case_spacing_and_unicode_form_do_not_matter():
    assert word_keys("Straße  CAFE\u0301!") == word_keys("strasse café !")
    assert word_keys("not good") != word_keys("good not")
    assert len(word_keys("नमस्ते दुनिया")) == 3  # two words and their pair, the marks within them


@pytest.mark.parametrize("shared_by", ["a row", "its copies", "a group"])
def test_nothing_that_one_row_has_is_stored(shared_by):
    frame, y = FRAME[:300].copy(), LABELS[:300]
    frame.loc[: 2 if shared_by == "a group" else 0, "note"] += " zyxwvu"
    frame.loc[[10, 20], "note"] = "the very same sentence"
    groups = np.arange(300) // 3 if shared_by == "a group" else None
    if shared_by == "its copies":
        frame, y = pd.concat([frame] * 2), np.tile(y, 2)
    model = classifier(early_stopping=True).fit(frame, y, groups=groups)
    assert not word_keys("zyxwvu") & stored_keys(model)
    assert word_keys("broken") <= stored_keys(model)
    assert b"sentence" not in pickle.dumps(model)


def test_training_rows_never_see_their_own_labels(trained_tables):
    y = uniform("coin", len(FRAME)) < 0.5
    model = classifier(n_estimators=1).fit(FRAME, y)
    assert abs(roc_auc_score(y, trained_tables[0][:, 2]) - 0.5) < 0.06
    assert roc_auc_score(y, inputs_of(model, FRAME)["words(note)"]) > 0.75


def test_missing_blank_numeric_and_broken_texts():
    frame = FRAME.astype({"note": object})
    frame.loc[::9, "note"] = None
    model = classifier().fit(frame, LABELS)

    def scores(notes):
        return inputs_of(model, pd.DataFrame({"price": 1.0, "note": notes})).iloc[:, 1:].to_numpy()

    assert np.isnan(scores([None, "", " \n"])).all()
    assert np.isnan(scores([np.nan])).all()
    np.testing.assert_array_equal(scores([42]), scores(["42"]))
    assert np.isfinite(scores(pd.Series(["\ud800", "\0", "?"], dtype=object))).all()


@pytest.mark.parametrize("notes", [None, "x", [chr(0x4E00 + at) for at in range(60)]], ids=type)
def test_a_column_with_nothing_to_learn_fits(notes):
    model = classifier().fit(FRAME[:60].assign(note=notes), FRAME["price"][:60] > 5)
    assert model.feature_importances_[0] > 0.99


def test_a_long_text_is_read_up_to_the_limit():
    model = classifier().fit(FRAME, LABELS)
    filler = "zz " * (MAX_TEXT_CHARACTERS // 3 - 9)
    notes = [filler + "broken", filler * 9 + "broken", filler * 2]
    within, beyond, without = inputs_of(model, FRAME[:3].assign(note=notes))["words(note)"]
    assert within > beyond == without


def test_a_sample_is_learnt_from_once_there_are_too_many_terms(monkeypatch):
    monkeypatch.setattr("gbdt_sk._features.terms.MAX_TEXT_CHARACTERS", 2000)
    monkeypatch.setattr(text, "MAX_LEARNT_TERMS", 20_000)
    monkeypatch.setattr(text, "MAX_TERMS", 500)
    assert_learns(model := classifier(), FRAME)
    assert len(stored_keys(model)) == 500


def test_the_solver_finds_the_ridge_solution():
    ones = uniform("ones", 200, 12) < 0.3
    rows, terms = 0.5 + uniform("rows", 200), 1 + uniform("terms", 12)
    weights, slopes = uniform("weights", 200, 1), uniform("slopes", 200, 1) - 0.5
    X = rows[:, None] * ones * terms
    expected = np.linalg.solve(X.T @ (weights * X) + 2 * np.eye(12), X.T @ slopes)
    found = solve_ridge(csr_array(ones * 1.0), rows, terms, weights, slopes, 2.0)
    np.testing.assert_allclose(found, terms[:, None] * expected, atol=1e-6)


def test_validation_rows_join_the_refit():
    frame = FRAME.assign(note=FRAME["note"].where(NOISE > 0.01))
    frame.loc[1000:, "note"] += " latecomer"
    model = classifier(refit=True).fit(
        frame[:900], LABELS[:900], X_val=frame[900:], y_val=LABELS[900:]
    )
    assert word_keys("latecomer") <= stored_keys(model)
    assert model.score(frame, LABELS) > 0.95


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "poisson"])
def test_any_loss_and_any_kind_of_table(loss):
    model = GBDTRegressor(loss=loss, text_features=[1], n_estimators=10)
    y = 3 * PARTS["text"] + NOISE
    on_lists = GBDTRegressor(**model.get_params()).fit(FRAME.to_numpy().tolist(), y)
    assert_same_forest(model.fit(FRAME, y), on_lists)
    assert np.corrcoef(model.predict(FRAME), y)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"text_features": ["price"]}, "'price' of X, which holds no text"),
        ({"text_features": ["nothing"]}, "text_features names"),
        ({"text_features": "note"}, "text_features must be None, a boolean mask"),
        ({"categorical_features": ["note"]}, "cannot also be in"),
        ({"derived_features": ["words"]}, 'a list of any of "dates", "text", "arithmetic"'),
    ],
)
def test_mistakes_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        classifier(**params).fit(FRAME, LABELS)


def test_warm_starts_and_several_workers_are_refused_with_the_switch():
    with pytest.raises(ValueError, match=r"warm_start.*derived_features="):
        classifier(warm_start=True).fit(FRAME, LABELS)
    with pytest.raises(ValueError, match=r"several workers.*derived_features="):
        fit_together(GBDTClassifier(preset="best"), {"X": FRAME, "y": LABELS}, [0, 1, 0])
