"""Generated tables. They use a hash and exact arithmetic, so every platform gets the same bits."""

import hashlib

import numpy as np
import pandas as pd


def uniform(seed, *shape):
    stream = hashlib.shake_128(str(seed).encode()).digest(4 * int(np.prod(shape)))
    return np.frombuffer(stream, "<u4").reshape(shape) / 2**32


def numbers(n_rows=6000, n_columns=20, seed=0):
    """Return X and a real target that depends on its first four columns and its last."""
    X = 4 * uniform(seed, n_rows, n_columns) - 2
    a, b, c, d = (X[:, column % n_columns] for column in range(4))
    noise = uniform(f"noise {seed}", n_rows) - 0.5
    return X, a * b + np.abs(c) + (d > 0.5) + 0.5 * X[:, -1] + noise


def mixed_frame(n_rows=6000, seed=0):
    """Return a frame with every kind of column, and a real target."""
    X, y = numbers(n_rows, 18, seed)
    u = uniform(f"frame {seed}", 9, n_rows)
    colour, town = (u[0] * 7).astype(int), (u[1] * u[1] * 400).astype(int)
    frame = pd.DataFrame(X, columns=[f"x{column}" for column in range(18)])
    frame["x1"] = frame["x1"].where(u[2] > 0.2)
    frame["x5"] = frame["x5"].astype(np.float32)
    frame["x6"] = np.maximum(frame["x6"] - 1, 0)
    frame["x7"] = np.where(u[3] < 0.02, np.inf, np.where(u[3] > 0.98, -np.inf, X[:, 7]))
    frame["colour"] = pd.Categorical.from_codes(np.where(u[4] < 0.1, -1, colour), list("abcdefg"))
    frame["town"] = [f"town {code}" for code in town]
    frame["count"] = pd.array((u[5] * 9).astype(int), "Int8")
    frame.loc[u[6] < 0.1, "count"] = pd.NA
    frame["flag"] = u[7] < 0.3
    frame["when"] = pd.to_datetime((1.7e9 + u[8] * 1e7).astype(np.int64), unit="s")
    frame["wait"] = pd.to_timedelta((u[6] * 1e4).astype(np.int64), unit="s")
    frame["constant"] = 1.0
    frame["empty"] = np.nan
    effects = (colour * 5 % 7) / 3 + (town * 7 % 5) / 4 + (u[2] < 0.2) + (u[7] < 0.3) + 2 * u[8]
    return frame, y + effects + u[5] + (u[3] < 0.02) + u[6]


def to_classes(y, n_classes):
    """Cut a real target into classes of equal size."""
    return np.argsort(np.argsort(y, kind="stable"), kind="stable") * n_classes // len(y)


def ids(n_rows=4000):
    """Three columns of 12, 30 and 400 categories, the first two of which matter only as a pair."""
    X = np.floor(uniform("ids", n_rows, 4) * [12, 30, 400, 1000])
    y = (X[:, 0] + X[:, 1]) % 2 + X[:, 2] * 7 % 5 / 4 + X[:, 3] / 1000 + uniform("id noise", n_rows)
    X[::19, 1] = np.nan
    return X, y


def shop(n_rows=1200):
    """Return a frame of sales, and what dates, text and arithmetic can each explain of a target."""
    u = uniform("shop", 14, n_rows)
    seconds = (1.6e9 + u[0] * 1e8).astype(np.int64)
    words = np.array([f"{a}{b}{c}" for a in "bdklmst" for b in "aeiou" for c in ("n", "sh", "rk")])
    notes = words[(u[6:] * len(words)).astype(int).T].astype(object)
    notes[u[5] < 0.4, 3] = "broken"
    frame = pd.DataFrame(
        {
            "price": 1 + 9 * u[1],
            "area": 1 + 9 * u[2],
            "town": pd.Categorical.from_codes((u[3] * 6).astype(int), list("abcdef")),
            "ordered": pd.to_datetime(seconds, unit="s"),
            "shipped": pd.to_datetime(seconds + (u[4] * 864_000).astype(np.int64), unit="s"),
            "note": [" ".join(each) for each in notes],
        }
    )
    parts = {
        "dates": 1.0 * (frame["ordered"].dt.day_of_week >= 5).to_numpy() + u[4],
        "text": 1.0 * (u[5] < 0.4),
        "arithmetic": 2.0 * (u[1] > u[2]),
    }
    return frame, parts, 0.3 * uniform("shop noise", n_rows)
