"""The free-ratio search reaches the highest optimum on subsets of isopod genes that have several optima."""

import pytest

from benchmarks.codon_data import load_isopod
from evobatch.codon.analysis import analyse_alignment
from evobatch.codon.models.analysis_plan import AnalysisOptions


# Each expected log-likelihood is the best of 30 random starts (`benchmarks.codon_optima`).
@pytest.mark.parametrize(
    ("gene_index", "taxa", "expected_log_likelihood"),
    [
        # A local optimum at -1054.119 has no nonsynonymous substitutions on one internal branch.
        pytest.param(4, "PPvN2 PCoB PCoZa5 PCoAx5 PCoCd9 PSloP5 PCBo", -1054.075, id="empty_branch"),
        # A local optimum at -3847.887 distributes dS differently among the saturated branches.
        pytest.param(
            5, "GHM2 SyspA BLaA4 ISPB PArE AKT6 AAPl BSSV1 SBrI", -3847.024, id="saturated_branches"
        ),
    ],
)
def test_free_ratio_fit_reaches_the_highest_optimum(real_data, gene_index, taxa, expected_log_likelihood):
    _, alignment, tree = load_isopod(real_data, gene_index)
    tree = tree.prune(taxa.split())
    options = AnalysisOptions(("free_ratio",), codon_frequencies="f3x4", standard_errors=False)
    fit = analyse_alignment(alignment.select_taxa(tree.tip_names), tree, None, options).fits["free_ratio"]
    assert fit.log_likelihood == pytest.approx(expected_log_likelihood, abs=0.01)
    assert fit.has_converged
