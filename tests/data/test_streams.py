"""Datasets and lazy frames, against the same table in memory."""

import datetime
import os
import tracemalloc
from contextlib import ExitStack
from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival, LinearBooster
from gbdt_sk._backends import bins
from gbdt_sk._data import lazy, scans, streams
from gbdt_sk._data.labelled import RawData
from gbdt_sk._model.document import write_model
from tests.tables import numbers, to_classes, uniform

N_ROWS = 3000
NUMBERS, Y = numbers(N_ROWS, 5)
FEATURES = pd.DataFrame(
    {
        "x": np.where(NUMBERS[:, 4] > 1, np.nan, NUMBERS[:, 0]),
        "single": NUMBERS[:, 1].astype(np.float32),
        "a.b": pd.array(np.floor(NUMBERS[:, 2] * 3), "Int16"),
        "^.*$": NUMBERS[:, 3] > 0,
        "town": [f"town {each:.0f}" for each in NUMBERS[:, 0] * 15],
        "colour": pd.Categorical(np.array(["red", "blue", None])[to_classes(NUMBERS[:, 1], 3)]),
        "when": pd.Timestamp("2021", tz="Asia/Tokyo") + pd.to_timedelta(np.round(Y * 99), "h"),
        "none": None,
        "clock": [datetime.time(int(each)) for each in abs(Y * 2) % 24],
    }
)
FEATURES.loc[::11, ["a.b", "town", "when"]] = None
BESIDE = {"y": Y, "count": np.floor(Y * Y), "label": np.array(list("abc"))[to_classes(Y, 3)]}
BESIDE |= {"w": np.floor(3 * uniform("w", N_ROWS)), "id": np.arange(N_ROWS) // 7, "event": Y < 3}
FRAME = FEATURES.assign(**BESIDE)
QUICK = {"learning_rate": 0.7, "n_iter_no_change": 2}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_CELLS", 0)
    monkeypatch.setattr(bins, "MAX_STREAMED_COLUMN_CELLS", 0)
    monkeypatch.setattr(scans, "_WINDOW_CELLS", 0)
    monkeypatch.setattr(scans, "_MIN_WINDOW_ROWS", 750)


@pytest.fixture(params=["arrow", "polars"])
def scan(request):
    if request.param == "arrow":
        return ds.dataset
    polars = pytest.importorskip("polars")
    return lambda folder: polars.scan_parquet(folder / "*.parquet")


def write(folder, frame, bounds=(0, 0, 1, 1100, 1100, 2999, N_ROWS), group_rows=333):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    folder.mkdir(exist_ok=True)
    for index, (start, stop) in enumerate(pairwise(bounds)):
        pq.write_table(table[start:stop], folder / f"{index}.parquet", row_group_size=group_rows)
    return folder


def count_passes(monkeypatch):
    """Return a list that gets the columns of each pass that reaches the last row."""
    passes, windows = [], scans.Scan.windows

    def noting(self, columns, *sizes):
        yield from windows(self, columns, *sizes)
        passes.append(list(columns))

    monkeypatch.setattr(scans.Scan, "windows", noting)
    return passes


def assert_same_document(first, second):
    np.testing.assert_equal(*(write_model(each._predictor.model) for each in (first, second)))


CASES = {
    "plain": (GBDTRegressor(preset="plain", n_estimators=4), {"y": "y"}),
    "default": (GBDTRegressor(**QUICK), {"y": "y"}),
    "classes": (GBDTClassifier(**QUICK), {"y": "label", "sample_weight": "w", "groups": "id"}),
    "counts": (GBDTRegressor(loss="poisson", **QUICK), {"y": "count", "offset": "w"}),
    "targets": (GBDTRegressor(n_estimators=2, categorical_features=["a.b"]), {"y": ["y", "count"]}),
    "in time": (GBDTRegressor(cv=TimeSeriesSplit(2), n_estimators=2), {"y": "y"}),
    "best": (GBDTClassifier(preset="best", **QUICK), {"y": "event"}),
    "ranker": (GBDTRanker(n_estimators=2), {"y": "count", "qid": "id"}),
    "survival": (GBDTSurvival(n_estimators=2, linear_tree=True), {"y": ["event", "count"]}),
    "linear": (LinearBooster(n_estimators=3, tol=0), {"y": "y"}),
}


@pytest.mark.filterwarnings("ignore:Rows that share a value", "ignore:The held-out loss fell")
@pytest.mark.parametrize("case", CASES)
def test_the_model_is_that_of_the_table_in_memory(case, scan, tmp_path, device):
    estimator, names = CASES[case]
    beside = np.hstack(list(names.values())).tolist()
    X = scan(write(tmp_path, FRAME[[*beside, *FEATURES]]))
    given = {argument: FRAME[name] for argument, name in names.items()}
    expected = clone(estimator).fit(FEATURES, **given)
    model = clone(estimator).set_params(device=device).fit(X, **names)
    assert_same_document(model, expected)
    named, offset = (
        {key: each[key] for key in each.keys() & {"offset"}} for each in (names, given)
    )
    for method in ("predict", "shap_values"):
        found = getattr(model, method)(X, **named)
        np.testing.assert_array_equal(
            found, getattr(expected, method)(FEATURES, **offset), strict=True
        )
    scored = names.keys() - {"groups"}
    assert model.score(X, **{key: names[key] for key in scored}) == pytest.approx(
        expected.score(FEATURES, **{key: given[key] for key in scored})
    )


def test_validation_rows_batches_and_fresh_rows(scan, tmp_path, device):
    frame = FRAME[["y", "id", *FEATURES]]
    X, X_val = (
        scan(write(tmp_path / "a", frame)),
        scan(write(tmp_path / "b", frame[::-1], (0, 900))),
    )
    held_out, model = frame[::-1][:900], GBDTRegressor(n_estimators=3, device=device)
    expected = clone(model).fit(
        FEATURES, Y, groups=FRAME["id"], X_val=held_out[[*FEATURES]], y_val=held_out["y"]
    )
    assert_same_document(model.fit(X, "y", groups="id", X_val=X_val, y_val="y"), expected)
    expected.partial_fit(held_out[[*FEATURES]], held_out["y"]).conformalize(FEATURES, Y)
    assert_same_document(model.partial_fit(X_val, "y").conformalize(X, "y"), expected)
    assert np.array_equal(model.predict_interval(X), expected.predict_interval(FEATURES))
    assert np.array_equal(model.apply(X), expected.apply(FEATURES))


@pytest.mark.parametrize("n_threads", [1, 5])
def test_numbers_of_any_two_types_are_read_exactly(n_threads, scan, tmp_path):
    types = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
    ends = {each: np.iinfo(each.lower()) for each in types}
    values = {name: [each.min, each.max - 1, None] for name, each in ends.items()}
    values |= {"Float32": [1e-45, np.inf, None], "Float64": [0.1, -1e300, None]}
    frame = pd.DataFrame({name: pd.array(each * 1000, name) for name, each in values.items()})
    with ExitStack() as stack:
        reading = lazy.Reading(0, n_threads, False, lambda *_: None, stack)
        given = RawData(scan(write(tmp_path, frame)), None, None, None)
        stream = lazy.open_lazy(given, "", None, reading).X.stream
        for rows in (slice(700, 1600), np.array([0, 0, 4, 1100, 2999])):
            for pair in permutations(frame, 2):
                expected = frame[[*pair]].to_numpy(float, na_value=np.nan)[rows]
                found = stream.read(rows, pair, expected.dtype)
                np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("n_threads", [1, 5])
def test_a_pass_serves_rows_that_it_did_not_expect(n_threads, tmp_path, monkeypatch):
    frame, passes = pd.DataFrame(NUMBERS, columns=list("abcde")), count_passes(monkeypatch)
    selection = np.r_[5, 5, 5, 7:20, 1500:1600:3, 2999]
    with ExitStack() as stack:
        reading = lazy.Reading(0, n_threads, False, lambda *_: None, stack)
        given = RawData(ds.dataset(write(tmp_path, frame)), None, None, None)
        stream = lazy.open_lazy(given, "", None, reading).X.stream
        others = slice(6, 12), np.array([9, 700, 1501]), selection[-9:]
        for rows in (selection[:2], selection[2:9], slice(8, 20), *others):
            found = stream.read(rows, [*frame], NUMBERS.dtype, selection)
            np.testing.assert_array_equal(found, NUMBERS[rows], strict=True)
        assert stream.window_spans(selection) == [slice(0, 16), slice(16, 50), slice(50, 51)]
    assert passes == [[*frame]]


@pytest.mark.gpu
def test_pinned_memory_is_lent_again_only_when_its_views_are_gone():
    from gbdt_sk._backends.cuda.runtime.gpu import PinnedPool, hold_gpu

    with hold_gpu(0) as gpu:
        pool, dtype = PinnedPool(gpu), np.dtype(np.float32)
        view = pool.lend(1000, dtype).reshape(10, -1).T[:5]
        address, other = view.ctypes.data, pool.lend(1000, dtype)
        assert not np.shares_memory(view, other)
        del view
        assert pool.lend(900, dtype).ctypes.data == address
        assert [len(pool.lend(size, dtype)) for size in (0, 9000)] == [0, 9000]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_that_read_ahead_change_nothing(dtype, scan, tmp_path, device):
    frame = pd.DataFrame(NUMBERS.astype(dtype), columns=list("abcde"))
    expected = GBDTRegressor(n_jobs=1, **QUICK).fit(frame, Y)
    model = clone(expected).set_params(n_jobs=5, device=device)
    assert_same_document(model.fit(scan(write(tmp_path, frame)), Y), expected)


def test_passes_are_few_and_ask_only_for_what_they_need(tmp_path, monkeypatch, capsys):
    X, passes = ds.dataset(write(tmp_path, FRAME[["y", *FEATURES]])), count_passes(monkeypatch)
    model = GBDTRegressor(preset="plain", n_estimators=1, verbose=1).fit(X, "y")
    numeric = ["x", "single", "a.b", "^.*$", "when", "clock", "y"]
    assert passes == [["town", "colour", "none", "y", "x"], numeric, numeric]
    assert "reading X" in capsys.readouterr().err
    passes.clear()
    model.predict(X)
    monkeypatch.setattr(lazy, "SMALL_CELLS", 10**6)
    assert_same_document(clone(model).fit(X, "y"), model)
    assert passes == [[*FEATURES], [*FEATURES, "y"]]


@pytest.mark.parametrize("n_columns", [1, 5, 17, 33, 45, 65])
def test_rows_of_bins_without_padding_grow_the_same_trees(n_columns):
    X, y = numbers(1500, max(n_columns, 5))
    table = pa.table({str(at): each for at, each in enumerate(X.T[:n_columns][::-1])})
    for options in ({"subsample": 0.5}, {"cv": 2}):
        model = GBDTRegressor(n_estimators=3, **options).fit(ds.dataset(table), y)
        assert_same_document(model, clone(model).fit(table, y))


@pytest.mark.parametrize("n_columns", [5, 17, 33, 64])
def test_memory_follows_the_bins(n_columns, monkeypatch):
    monkeypatch.setattr(scans, "_MIN_WINDOW_ROWS", 5000)
    monkeypatch.setattr("gbdt_sk._features.cuts.SAMPLE_ROWS", 1000)
    monkeypatch.setattr("gbdt_sk._backends.cpu.tables._BLOCK_CELLS", 0)
    X, y = numbers(100_000, n_columns)
    dataset = ds.dataset(pa.table({str(at): each for at, each in enumerate(X.T)}))
    model = GBDTRegressor(preset="plain", n_estimators=1, max_depth=1, n_jobs=1).fit(dataset, y)
    tracemalloc.start()
    model.fit(dataset, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.size + 64 * len(X)


@pytest.mark.parametrize("as_codes", [False, True])
def test_an_index_that_pandas_saved_is_no_feature_and_partitions_are(as_codes, tmp_path):
    frame = FRAME[["x", "y", "label"]].assign(year=2000 + FRAME["id"] % 2)
    frame[::-3].sample(frac=1).to_parquet(tmp_path, partition_cols=["label", "year"])
    X = ds.dataset(tmp_path, partitioning=ds.HivePartitioning.discover(infer_dictionary=as_codes))
    model, table = GBDTRegressor(n_estimators=1).fit(X, "y"), X.to_table()
    assert_same_document(model, clone(model).fit(table.select(["x", "label", "year"]), table["y"]))
    assert model.feature_names_in_.tolist() == ["x", "label", "year"]


def test_a_filter_and_a_narrower_type_in_one_file(tmp_path):
    write(tmp_path, FRAME[["id", "y"]], (0, 2000))
    FRAME[["y", "id"]][2000:].astype({"id": "int16"}).to_parquet(tmp_path / "1.parquet")
    kept, model = FRAME[Y > 1], GBDTRegressor(n_estimators=2)
    expected = clone(model).fit(kept[["id"]], kept["y"])
    assert_same_document(model.fit(ds.dataset(tmp_path).filter(ds.field("y") > 1), "y"), expected)


def test_nulls_in_a_column_that_the_first_file_requires(tmp_path):
    first = pa.table(FRAME[["x", "y"]].dropna())
    required = pa.schema([each.with_nullable(False) for each in first.schema])
    pq.write_table(first.cast(required), tmp_path / "0.parquet")
    FRAME[["x", "y"]].to_parquet(tmp_path / "1.parquet")
    model, whole = GBDTRegressor(n_estimators=1), ds.dataset(tmp_path).to_table()
    expected = clone(model).fit(whole.select(["x"]), whole["y"])
    assert_same_document(model.fit(ds.dataset(tmp_path), "y"), expected)


@pytest.fixture
def fitted():
    model = GBDTRegressor(preset="plain", n_estimators=1).fit(FRAME[["x", "id"]], Y)
    before = model.predict(FRAME[["x", "id"]])
    yield model
    assert np.array_equal(model.predict(FRAME[["x", "id"]]), before)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.drop(columns="id"),
        lambda frame: frame.assign(more=1),
        lambda frame: frame.assign(id=0.5),
        lambda frame: frame.assign(id="a"),
    ],
)
def test_files_whose_schemas_differ(change, scan, fitted, tmp_path):
    change(FRAME[["x", "id", "y"]]).to_parquet(
        write(tmp_path, FRAME[["x", "id", "y"]]) / "9.parquet"
    )
    with pytest.raises(ValueError, match=r"(?s)(differ in their schemas|Cannot read X).*(id|more)"):
        fitted.fit(scan(tmp_path), "y")


@pytest.mark.parametrize("small_cells", [0, 10**6])
def test_batches_of_polars_that_end_early(small_cells, fitted, monkeypatch):
    """They do so, with no error, where a damaged page makes polars panic."""
    polars = pytest.importorskip("polars")
    monkeypatch.setattr(lazy, "SMALL_CELLS", small_cells)
    monkeypatch.setattr(
        polars.LazyFrame, "collect_batches", lambda self, **_: [self.head(99).collect()]
    )
    X = polars.from_pandas(FRAME[["x", "id", "y"]]).lazy()
    for call in (lambda: fitted.fit(X, "y"), lambda: fitted.predict(X)):
        with pytest.raises(ValueError, match="Cannot read X: polars gave only 99 of its 3,000"):
            call()


def test_a_file_cut_short(scan, fitted, tmp_path):
    os.truncate(write(tmp_path, FRAME[["x", "id", "y"]]) / "4.parquet", 999)
    with pytest.raises(ValueError, match=r"Cannot read X: .*(4\.parquet|PAR1)"):
        fitted.fit(scan(tmp_path), "y")


@pytest.mark.parametrize(
    ("n_passes", "change", "what"),
    [
        (1, lambda frame: frame[::-1], "column 'x'"),
        (1, lambda frame: frame.assign(y=-Y), "column 'y'"),
        (2, lambda frame: frame.assign(id=1), "column 'id'"),
        (2, lambda frame: frame.assign(id=frame["id"] + (frame.index == 77)), "column 'id'"),
        (1, lambda frame: frame[:-1], "number of rows"),
        (2, lambda frame: pd.concat([frame, frame[:1]]), "number of rows"),
    ],
)
def test_a_source_that_changes_between_passes(n_passes, change, what, fitted, monkeypatch):
    frame, passes = FRAME[["x", "id", "y"]], count_passes(monkeypatch)

    def batches(self, columns, n_rows):
        now = change(frame) if len(passes) >= n_passes else frame
        yield pa.Table.from_pandas(now[columns], preserve_index=False)

    monkeypatch.setattr(scans._ArrowScan, "_batches", batches)
    with pytest.raises(ValueError, match=f"X changed between two passes .*{what}"):
        fitted.fit(ds.dataset(pa.Table.from_pandas(frame)), "y")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("change", [np.negative, np.flip, lambda values: 2 * values])
def test_a_change_to_a_whole_window_changes_its_checksum(change, dtype):
    """Each of these leaves the sum of 4,096 numbers' bits as it was."""
    values = uniform("x", 4096).astype(dtype)
    assert streams._checksum(change(values)) != streams._checksum(values)


def test_joint_effects_take_no_pass_for_each_column(tmp_path, monkeypatch):
    passes, counts = count_passes(monkeypatch), []
    model = GBDTRegressor(n_estimators=1, target_encoding_joint=True)
    for columns in (["town", "x"], ["town", "x", "single", "a.b", "when"]):
        model.fit(ds.dataset(write(tmp_path, FRAME[columns])), Y)
        assert_same_document(model, clone(model).fit(FRAME[columns], Y))
        counts.append(len(passes))
        passes.clear()
    assert counts[0] == counts[1]


def test_bins_that_cannot_fit_are_refused_before_any_pass(fitted, monkeypatch, device):
    monkeypatch.setattr(scans.Scan, "n_rows", 10**15)
    with pytest.raises(MemoryError, match="of 2 columns need at least"):
        clone(fitted).set_params(device=device).fit(
            ds.dataset(pa.table(FRAME[["x", "id", "y"]])), "y"
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": "Y"}, "y is 'Y', but X has no such column"),
        ({"y": ["y", "z"]}, "y has 'z', but X has no such column"),
        ({"y": "y", "sample_weight": "w"}, "sample_weight is 'w'"),
        ({"y": ["x", "id", "y"]}, "no column left"),
        ({"y": "x"}, "y contains NaN"),
        ({"y": Y[:9]}, "inconsistent numbers"),
    ],
)
def test_wrong_arguments(arguments, cause, scan, fitted, tmp_path):
    with pytest.raises(ValueError, match=cause):
        fitted.fit(scan(write(tmp_path, FRAME[["x", "id", "y"]])), **arguments)


def test_no_rows_a_lost_column_and_a_name_for_a_frame(scan, fitted, tmp_path):
    empty = scan(write(tmp_path / "a", FRAME[["x", "id", "y"]], (0, 0)))
    for call in (lambda: fitted.fit(empty, "y"), lambda: fitted.predict(empty)):
        with pytest.raises(ValueError, match="0 sample"):
            call()
    with pytest.raises(ValueError, match=r"(?s)missing.*id"):
        fitted.predict(scan(write(tmp_path / "b", FRAME[["x", "y"]])))
    with pytest.raises(TypeError, match="y is a name"):
        fitted.fit(FRAME, "y")


def test_each_batch_does_not_repeat_a_warning(tmp_path):
    model = GBDTRegressor(n_estimators=1).fit(FRAME[["label"]], Y)
    with pytest.warns(UserWarning, match="only by space, case") as caught:
        model.predict(ds.dataset(write(tmp_path, FRAME[["label"]].replace("a", "A"))))
    assert len(caught) == 1


def test_scores_and_errors_read_their_targets_in_the_same_pass(monkeypatch):
    frame, rng = FRAME[["x", "id", "y"]], np.random.default_rng(0)

    def shuffled(self, columns, n_rows):
        yield pa.Table.from_pandas(
            frame[columns].sample(frac=1, random_state=rng), preserve_index=False
        )

    monkeypatch.setattr(scans._ArrowScan, "_batches", shuffled)
    X, rows = ds.dataset(pa.Table.from_pandas(frame)), frame[["x", "id"]]
    model = GBDTRegressor(n_estimators=9).fit(rows, Y)
    assert model.score(X, "y") == pytest.approx(model.score(rows, Y))
    expected = model.conformalize(rows, Y).predict_interval(rows)
    assert np.array_equal(model.conformalize(X, "y").predict_interval(rows), expected)
