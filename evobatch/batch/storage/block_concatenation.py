"""Concatenation of many small blocks into a few large ones, which are built once and cached on disk."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from evobatch.batch.storage.layout import get_numpy_dtype
from evobatch.numerics.record import PlainDataUnpickler
from evobatch.study_interface import Block, Study

MAX_CONCATENATED_BYTES = 8_000_000


def write_block_files(blocks: Iterable[Block], directory: Path) -> list[Path]:
    """Pickle each of `blocks` to a new file in `directory`, and return the paths in order.

    A block has a part of a study's results, as arrays by variable name."""
    paths = []
    for block in blocks:
        paths.append(directory / uuid4().hex)
        with paths[-1].open("wb") as file:
            pickle.dump(block, file, protocol=5)
    return paths


def read_block_files(paths: Iterable[Path]) -> Iterator[Block]:
    """Yield the pickled block, a dict of arrays by variable name, in each of the files at `paths`."""
    for path in paths:
        with path.open("rb") as file:
            yield PlainDataUnpickler(file).load()


def concatenate_blocks(study: Study, blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield the `blocks` of `study`, concatenating consecutive ones that differ only in their rows.

    A block has a part of the results, as arrays by variable name. Its rows are along axis 0 of the variables
    whose first dimension is in `study.row_dimensions`."""
    row_variable_names = {
        name
        for name, variable in study.variables.items()
        if study.row_dimensions.intersection(variable.dimensions[:1])
    }
    dtypes = {name: get_numpy_dtype(variable) for name, variable in study.variables.items()}
    pending_blocks: list[Block] = []
    pending_signature, pending_bytes = None, 0
    for block in blocks:
        arrays = {name: np.asarray(values, dtypes[name]) for name, values in block.items()}
        signature = _get_block_signature(arrays, row_variable_names)
        if pending_blocks and (signature != pending_signature or pending_bytes > MAX_CONCATENATED_BYTES):
            yield _concatenate_rows(pending_blocks, row_variable_names)
            pending_blocks, pending_bytes = [], 0
        pending_blocks.append(arrays)
        pending_signature = signature
        pending_bytes += sum([values.nbytes for values in arrays.values()])
    if pending_blocks:
        yield _concatenate_rows(pending_blocks, row_variable_names)


def _get_block_signature(
    arrays: Mapping[str, NDArray[Any]], row_variable_names: set[str]
) -> list[tuple[str, Any]]:
    """Return the parts of the block `arrays` that must be equal for it to be concatenated with another.

    These are the trailing shapes of the variables in `row_variable_names`, and the values of all others.
    `arrays` is keyed by variable name, and the result has a (name, shape or values) pair for each."""
    return [
        (name, values.shape[1:] if name in row_variable_names else values.tolist())
        for name, values in arrays.items()
    ]


def _concatenate_rows(blocks: list[Block], row_variable_names: set[str]) -> Block:
    """Return `blocks` as one block, with the variables in `row_variable_names` concatenated along axis 0.

    A block has arrays by variable name. The other variables are taken from the first block."""
    return {
        name: np.concatenate([block[name] for block in blocks]) if name in row_variable_names else values
        for name, values in blocks[0].items()
    }
