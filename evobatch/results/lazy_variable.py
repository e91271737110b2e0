"""An xarray variable that is computed from others when it is read, so that a migration loads no data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing


def derive_variable(
    function: Callable[..., NDArray[Any]], sources: Sequence[xr.Variable], *, elementwise: bool = True
) -> xr.Variable:
    """Return `function(*sources)` as a lazy float64 variable.

    Parameters
    ----------
    function
        Maps one NumPy array per source to an array of the same shape.
    sources
        Variables with the same dimensions. The result has the attributes of the first.
    elementwise
        If False, `function` always receives the entire last dimension.
    """
    first_source = sources[0]
    array = _DerivedArray(function, [source.transpose(*first_source.dims) for source in sources], elementwise)
    return xr.Variable(first_source.dims, indexing.LazilyIndexedArray(array), dict(first_source.attrs))


class _DerivedArray(BackendArray):
    """A float64 backend array that applies `function` to the indexed part of `sources` when it is read.

    `sources` are variables with the same dimensions and shape, and `function` maps one NumPy array per source
    to an array of the same shape. If `elementwise` is false, it always receives the entire last dimension.
    """

    def __init__(
        self, function: Callable[..., NDArray[Any]], sources: Sequence[xr.Variable], elementwise: bool
    ) -> None:
        self.function, self.sources, self.elementwise = function, sources, elementwise
        self.shape, self.dtype = sources[0].shape, np.dtype(np.float64)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        """Return the array of derived values that xarray's indexer `key` selects."""
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._compute_slice
        )

    def _compute_slice(self, key: tuple[Any, ...]) -> NDArray[np.float64]:
        """Return the derived values at `key`, a tuple with an integer or a slice for each dimension."""
        source_key = key if self.elementwise else key[:-1]
        values = np.asarray(self.function(*(source[source_key].values for source in self.sources)), float)
        return values if self.elementwise else values[..., key[-1]]
