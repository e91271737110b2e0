"""An inter-process lock that is released when its holder exits, on any file system."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLease

LEASE_SECONDS = 30.0
_LOCKS_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def acquire_file_lock(path: Path, *, blocking: bool) -> Iterator[None]:
    """Hold an exclusive lock on `path` for the duration of the context.

    Parameters
    ----------
    path
        The lock file, which is created if it is missing.
    blocking
        Whether to wait for another holder. If False, `TimeoutError` is raised instead.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, fallback_to_soft=False).acquire(timeout=-1 if blocking else 0))
        except OSError as lock_error:
            if lock_error.errno not in _LOCKS_UNSUPPORTED_ERRNOS:
                raise
            # Lustre and NFS may have no locks. The holder then renews a lease to show that it is alive.
            lease = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
            stack.enter_context(lease.acquire(timeout=-1 if blocking else 1.5 * LEASE_SECONDS))
        yield
