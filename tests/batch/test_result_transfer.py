import pickle
from pathlib import Path

import pytest

from evobatch.batch.running.worker import MAX_INLINE_RESULT_BYTES, WorkerActor
from evobatch.batch.storage.checkpoints import CheckpointStore, GridPointResults
from evobatch.study_interface import Task


@pytest.mark.parametrize(
    ("size", "shares_disk", "is_file"),
    [(MAX_INLINE_RESULT_BYTES, True, True), (MAX_INLINE_RESULT_BYTES, False, False), (10, True, False)],
)
def test_inline_and_file_results_become_checkpoints(tmp_path, size, shares_disk, is_file):
    store, task = CheckpointStore(tmp_path), Task("key", bytes, tuple, 1.0)
    store.open()
    results = GridPointResults(store, "point")
    with store.create_scratch_directory() as result_directory:
        actor = WorkerActor(
            result_directory if shares_disk else tmp_path / "elsewhere" / result_directory.name
        )
        reply, _never_received = (actor.run(0, pickle.dumps((bytes, [size]))) for _ in range(2))
        assert isinstance(reply.result, Path) == is_file
        assert not results.has_result(task)
        results.save_result(task, reply.result)
    assert results["key"] == bytes(size)
    assert len(list(tmp_path.rglob("*"))) == 2


def test_resuming_deletes_the_scratch_directory_of_a_killed_run(tmp_path):
    killed_store = CheckpointStore(tmp_path)
    killed_store.open()
    with killed_store.create_scratch_directory() as result_directory:
        (result_directory / "result").touch()
        CheckpointStore(tmp_path).open()
        assert not result_directory.exists()
