"""Fetches the input files of a published analysis."""

import logging
import os
from pathlib import Path

import pooch

from evobatch.errors import InputError
from evobatch.formats.text import compute_file_digest
from evobatch.studies.genes import PublishedFile


def fetch_published_file(published: PublishedFile) -> Path:
    """Return the local path of the file `published`, after verifying its checksum.

    The file comes from the directory EVOBATCH_DATA if that is set, and otherwise from the download cache or
    its URL. Raises `InputError` if it is unavailable or differs.
    """
    if data_directory := os.environ.get("EVOBATCH_DATA"):
        path = Path(data_directory, published.path).expanduser().absolute()
        if not path.is_file():
            raise InputError(
                f"EVOBATCH_DATA={data_directory} is set, but {path} is missing. Save {published.url} there."
            )
        if compute_file_digest(path) != published.sha256:
            raise InputError(f"{path} differs from the published file. Save {published.url} there.")
        return path
    path = Path(pooch.os_cache("evobatch"), "data", published.path)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(published.url, f"sha256:{published.sha256}", path.name, path.parent))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
        raise InputError(
            f"{published.url} could not be downloaded ({cause}). To work offline, save it as "
            f"{published.path} in a directory, and set the environment variable EVOBATCH_DATA to it."
        ) from None
