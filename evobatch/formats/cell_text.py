"""Parsing of user-typed numbers in table cells."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def parse_floats(cells: pd.Series) -> NDArray[np.float64]:
    """Parse the strings in `cells` into a float array of the same length, with NaN for non-numeric cells.

    A comma is read as a decimal mark, and the Unicode minus sign as a hyphen.
    """
    texts = pd.Series([cell.replace(",", ".").replace("−", "-") for cell in cells.tolist()], dtype=object)
    return pd.to_numeric(texts, errors="coerce").to_numpy(dtype=float)
