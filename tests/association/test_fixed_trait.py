"""The error rate for one fixed trait, over genes that are simulated without any association."""

import pytest
from scipy.stats import binom

import evobatch
from benchmarks.fixed_trait import EXAMPLE_NEWICK, simulate_null_genes

GENE_COUNT = 80


@pytest.fixture(scope="module")
def null_gene_settings(tmp_path_factory):
    return simulate_null_genes(tmp_path_factory.mktemp("null_genes"), EXAMPLE_NEWICK, replicates=GENE_COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("experiment", ["pgbsm", "scan"])
def test_origins_on_the_longest_branches_do_not_inflate_the_error_rate(null_gene_settings, experiment):
    results = evobatch.run(experiment, null_gene_settings)
    assert results["p_value"].count() == GENE_COUNT
    for name in ("p_value", "hypothesis_p_value"):
        assert (results[name] <= 0.05).sum("gene").max() <= binom.isf(0.025, GENE_COUNT, 0.05), name
