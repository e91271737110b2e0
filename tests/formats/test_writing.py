import errno

import pytest

from evobatch.formats.atomic_writes import write_atomically


def test_a_nested_write_failure_names_the_inner_file_and_removes_temporary_files(tmp_path):
    with (
        pytest.raises(OSError, match=r"^Could not write \S+table: No space\.$"),
        write_atomically(tmp_path / "results") as outer,
        write_atomically(tmp_path / "table") as inner,
    ):
        outer.touch()
        inner.touch()
        raise OSError(errno.ENOSPC, "No space")
    assert not list(tmp_path.iterdir())
