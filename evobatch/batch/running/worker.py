"""The execution of one task, in a Ray actor or in the driver."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from evobatch.batch.provenance import get_numerical_versions
from evobatch.batch.storage.checksums import write_with_checksum
from evobatch.errors import EvobatchError
from evobatch.numerics.kernel_cache import warm_kernel_cache

# Larger results are passed as files. Copying them through Ray and the broker would limit the number of
# workers that one driver can serve.
MAX_INLINE_RESULT_BYTES = 100_000


@dataclass(frozen=True)
class TaskReply:
    """A task's pickled result or the path of its file, or else the reason for its failure."""

    task_id: int
    result: bytes | Path | None = None
    failure_reason: str = ""
    error_details: str = ""


def run_pickled_call(task_id: int, pickled_call: bytes) -> TaskReply:
    """Run `pickled_call`, a pickled `(function, arguments)` pair, and return the reply for `task_id`.

    The reply's `result` is the pickled return value. If the call raises an exception, that is None, and the
    reply has a one-line `failure_reason` and the traceback in `error_details`.
    """
    try:
        function, arguments = pickle.loads(pickled_call)
        return TaskReply(task_id, pickle.dumps(function(*arguments), protocol=5))
    except Exception as error:
        reason = str(error) if isinstance(error, EvobatchError) else f"{type(error).__name__}: {error}"
        return TaskReply(
            task_id, failure_reason=" ".join(reason.split()), error_details=traceback.format_exc()
        )


class WorkerActor:
    """The Ray actor that runs tasks. It writes large results to `result_directory`, if it can access it."""

    def __init__(self, result_directory: Path) -> None:
        self._result_directory = result_directory

    def get_versions(self) -> dict[str, str]:
        """Return this worker's versions under the keys "evobatch_source", "numpy", "scipy" and "numba".

        The first is a digest of the package's source files.
        """
        return get_numerical_versions()

    def warm_up(self, pickled_warm_ups: bytes) -> None:
        """Compile or load the kernels, using the pickled sequence of functions `pickled_warm_ups`."""
        warm_kernel_cache(pickle.loads(pickled_warm_ups))

    def run(self, task_id: int, pickled_call: bytes) -> TaskReply:
        """Run `pickled_call`, a pickled `(function, arguments)` pair, and return the reply for `task_id`.

        A result above `MAX_INLINE_RESULT_BYTES` is replaced by the path of its file, if that can be written.
        """
        reply = run_pickled_call(task_id, pickled_call)
        if isinstance(reply.result, bytes) and len(reply.result) > MAX_INLINE_RESULT_BYTES:
            # This fails on a node without the driver's file system, and the result is then sent inline.
            with suppress(OSError):
                write_with_checksum(path := self._result_directory / uuid4().hex, reply.result)
                return TaskReply(task_id, path)
        return reply
