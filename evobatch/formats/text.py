"""Readers for plain or gzipped text files. Callers add the file name to errors with `prefix_errors`."""

import gzip
import hashlib
import io
import zlib
from pathlib import Path

from evobatch.errors import InputError

MEGABYTE = 2**20
GZIP_SIGNATURE = b"\x1f\x8b"


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`, which must be readable."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path, *, max_megabytes: int) -> str:
    """Return the text of the file at `path`, which may not exceed `max_megabytes`, even decompressed.

    The file is UTF-8, UTF-16 or Windows-1252, and may be gzipped. The result has LF line endings. Raises
    `InputError` if the file is unreadable, empty, too large or not text.
    """
    return decode_text(read_bytes(path, max_megabytes=max_megabytes), max_megabytes=max_megabytes)


def read_bytes(path: Path, *, max_megabytes: int) -> bytes:
    """Return the bytes of the file at `path`; raise `InputError` if unreadable or above `max_megabytes`."""
    try:
        _check_size(path.stat().st_size, max_megabytes)
        if not path.is_file():
            raise InputError("is not a file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None


def decode_text(content: bytes, *, max_megabytes: int) -> str:
    """Decode `content`, which may be gzipped, and return the text with LF line endings.

    The encoding is the one that a byte order mark declares, or else UTF-8 or Windows-1252. Raises
    `InputError` if `content` is empty or not text, or decompresses to more than `max_megabytes`.
    """
    try:
        if content.startswith(GZIP_SIGNATURE):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(max_megabytes * MEGABYTE + 1)
            _check_size(len(content), max_megabytes)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"is a damaged gzip file: {error}.") from None
    if not content:  # for which the library would log a failure to decode
        raise InputError("is empty.")
    from bs4.dammit import UnicodeDammit  # deferred, for the commands that decode no file

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError("is not a text file: it holds zero bytes. Save it as UTF-8 text.")
    if not text.strip():
        raise InputError("is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_size(byte_count: int, max_megabytes: int) -> None:
    """Raise `InputError` if `byte_count` exceeds `max_megabytes`."""
    if byte_count > max_megabytes * MEGABYTE:
        raise InputError(f"is larger than the limit of {max_megabytes} MB.")
