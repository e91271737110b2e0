"""The marker for classes that a checkpoint may contain."""

import pickle
import sys
from typing import Any

from evobatch.errors import EvobatchError


class CheckpointRecord:
    """The base of dataclasses that a task may return. They hold plain data, and loading runs no code."""


class PlainDataUnpickler(pickle.Unpickler):
    """An unpickler for arrays and records only, so that resuming an untrusted directory executes no code."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the NumPy constructor or record class `module.name`; raise `EvobatchError` for others."""
        if module.split(".")[0] == "numpy" and name in (
            "dtype",
            "ndarray",
            "scalar",
            "_reconstruct",
            "_frombuffer",
        ):
            return super().find_class(module, name)
        # Nothing is imported: the study has already imported its record classes.
        candidate = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if isinstance(candidate, type) and issubclass(candidate, CheckpointRecord):
            return candidate
        raise EvobatchError(f"A checkpoint holds a {module}.{name}, which is not plain data.")
