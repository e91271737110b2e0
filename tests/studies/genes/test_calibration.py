"""Sequential Monte Carlo p-values and the parametric bootstrap."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.genes.model_fitting.sequential_test import SequentialTest


def run_sequential_test(observed, statistics, stop_after, chunk_size=20):
    """Return the `SequentialTest` of `observed` after it has consumed `statistics` in chunks."""
    test = SequentialTest(observed, len(statistics), stop_after)
    while chunks := test.plan_next_chunks(chunk_size):
        for chunk in chunks:
            test.add_statistics(statistics[chunk.start : chunk.stop])
    return test


@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=150),
    st.integers(1, 22),
    st.integers(1, 12),
    st.integers(1, 20),
)
def test_sequential_p_value_matches_besag_and_clifford(statistics, observed, stop_after, chunk_size):
    exceedance_numbers = np.flatnonzero(np.array(statistics) >= observed) + 1
    has_stopped_early = len(exceedance_numbers) >= stop_after
    expected = (
        stop_after / exceedance_numbers[stop_after - 1]
        if has_stopped_early
        else (len(exceedance_numbers) + 1) / (len(statistics) + 1)
    )
    assert run_sequential_test(observed, statistics, stop_after, chunk_size).p_value == expected


def test_p_values_are_calibrated_with_few_replicates():
    statistics = np.random.default_rng(1).chisquare(2, (4000, 200))
    tests = [run_sequential_test(row[0], row[1:].tolist(), 10) for row in statistics]
    for level in (0.01, 0.05, 0.2):
        assert np.mean([test.p_value <= level for test in tests]) == pytest.approx(level, rel=0.25)
    assert np.mean([test.replicate_count for test in tests]) < 50


@pytest.fixture
def short_gene(tmp_path):
    """The settings for an alignment of the example's first six taxa."""
    records = [text.split() for text in (EXAMPLE_DIRECTORY / "gene.fasta").read_text().split(">")[1:7]]
    (path := tmp_path / "short.fa").write_text(
        "".join(f">{name}\n{''.join(lines)}\n" for name, *lines in records)
    )
    return {"example": "true", "alignment": path}


def test_the_bootstrap_rejects_a_single_rate_for_sites_that_differ(run, short_gene):
    dataset = run(**short_gene, models="[m0,m3]", calibration="bootstrap", replicates=19)[1]
    assert (dataset.p_value.item(), dataset.calibration_replicates.item()) == (0.05, 19)


def test_bootstrap_is_independent_of_chunk_size(run, short_gene, monkeypatch):
    settings = short_gene | {
        "models": "[m0,m3]",
        "calibration": "bootstrap",
        "replicates": 4,
        "stop_after": 2,
    }
    expected = run(**settings)[1]
    monkeypatch.setattr("evobatch.studies.genes.model_fitting.sequential_test.MIN_CHUNK_SIZE", 1)
    names = ["p_value", "calibration_replicates"]
    assert run(**settings)[1][names].equals(expected[names])
