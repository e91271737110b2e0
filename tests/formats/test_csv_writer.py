import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evobatch.formats.csv_writer import write_frames


def format_csv(*frames):
    """Return the text that `write_frames` writes for `frames`."""
    write_frames(file := io.BytesIO(), frames)
    return file.getvalue().decode()


def make_mixed_frame(row_count=500):
    """Return a random table of `row_count` rows, with a column of each supported dtype."""
    rng = np.random.default_rng(1)
    floats = rng.normal(size=row_count) * 10.0 ** rng.integers(-7, 5, row_count)
    edge_values = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-4, 9.9e-5, 1e16, 5e-324, 1e308, 0.1 + 0.2]
    texts = ["", "a b", "a,b", 'say "so"', "two\nlines", "χ²", "long" * 100, None]
    return pd.DataFrame(
        {
            "text": rng.choice(np.array(texts, dtype=object), row_count),
            "rounded, 3": floats.round(3),
            "float64": floats,
            "edge values": rng.choice(edge_values, row_count),
            "float32": floats.astype(np.float32),
            "integer": rng.integers(-1000, 10**12, row_count),
            "nullable integer": pd.array(rng.choice([1, -20, np.nan], row_count), dtype="Int64"),
            "boolean": floats > 0,
            "nullable boolean": pd.array(rng.choice([True, False, None], row_count), dtype="boolean"),
            "category": pd.Categorical.from_codes(rng.integers(-1, 2, row_count), ["x,y", "z"]),
            "mixed": rng.choice(np.array([1, 1.0, True, "1", np.nan, -0.25], dtype=object), row_count),
            "empty": np.nan,
        }
    )


@pytest.mark.parametrize("row_count", [0, 1, 500])
def test_a_table_reads_back_as_one_written_by_pandas(row_count):
    frame = make_mixed_frame()[:row_count]
    # The two libraries spell exponents differently, so only floats are compared as numbers.
    dtypes = {name: str for name in frame if frame[name].dtype.kind != "f"}
    actual, expected = (
        pd.read_csv(io.StringIO(text), dtype=dtypes)
        for text in (format_csv(frame), frame.to_csv(index=False))
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_several_frames_make_one_table():
    frame = make_mixed_frame(100)
    assert format_csv(frame[:0], frame[:33], frame[33:]) == format_csv(frame)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_text_is_escaped_and_numbers_keep_their_sign(dtype):
    texts = pd.Series(["=1+1", " -x", "a;=1+1", "a-b; c"], dtype=dtype)
    frame = pd.DataFrame({"=a": texts, "b": [-1.5, -2.0, 3.0, 4.0]})
    assert format_csv(frame) == "'=a,b\n'=1+1,-1.5\n' -x,-2.0\na;'=1+1,3.0\na-b; c,4.0\n"


@given(st.text('a1=+-@;,"\t\r\n ', max_size=8), st.sampled_from(",;\t"))
@example('a;"=1"', ";")
def test_no_cell_is_a_formula_under_any_separator(text, separator):
    content = format_csv(pd.DataFrame({"id": ["x"], f"{text}z": [text], "end": ["y"]}))
    cells = [
        cell for row in csv.reader(io.StringIO(content, newline=""), delimiter=separator) for cell in row
    ]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
