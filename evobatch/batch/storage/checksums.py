"""The checkpoint file format: a CRC-32, then the content.

The checksum detects files that a system crash has corrupted, which avoids a slow fsync for each one.
"""

import zlib
from pathlib import Path

CHECKSUM_BYTES = 4


def write_with_checksum(path: Path, content: bytes) -> None:
    """Write the checksum of `content`, followed by `content`, to the file at `path`."""
    with path.open("wb") as file:
        file.writelines([_compute_checksum(content), content])


def extract_verified_content(file_bytes: bytes) -> bytes | None:
    """Return the content of the checkpoint `file_bytes`, or None if it is empty or fails its checksum.

    `file_bytes` is an entire file: a CRC-32, followed by the content, which is a task's pickled result."""
    content = file_bytes[CHECKSUM_BYTES:]
    return content if content and file_bytes[:CHECKSUM_BYTES] == _compute_checksum(content) else None


def _compute_checksum(content: bytes) -> bytes:
    """Return the CRC-32 of `content` as big-endian bytes."""
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
