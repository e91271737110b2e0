"""Error rates and power of the confirmed tests of selection, beside those of the plain tests.

python -m benchmarks.selection_validation CASE [GENE_COUNT [TEST ...]]

faults     real genes with one planted fault
null       genes simulated with multi-nucleotide changes, varying synonymous rates and no selection
power      genes simulated with selection
examples   HIV, lysin and MHC
order      RELAX with the taxa in different orders
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.codon_data import load_mammal, load_with_tree
from benchmarks.common import format_table, get_data_directory
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.confirmation import confirm_tests
from evobatch.codon.engine.ancestors import compute_transition_matrices
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.mutation import MuseGaut
from evobatch.codon.processes import build_rate_matrix
from evobatch.codon.simulation.alignments import draw_states, simulate_model
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.labels import label_branches
from evobatch.phylo.tree import build_tree

DEFAULT_TEST_NAMES = ("branch_site_a", "m8_vs_m8a", "busted")
MODELS_BY_TEST = {name: (name,) for name in ("branch_site_a", "busted", "m2a", "m8")} | {
    "m8_vs_m8a": ("m8a", "m8")
}
TAXON_COUNT, SITE_COUNT, STRETCH_CODONS, PARALOG_DISTANCE = 10, 300, 15, 1.0
CODE = get_genetic_code(1)
MUTATION = MuseGaut(CODE, np.array([[0.2, 0.25, 0.3, 0.25], [0.3, 0.25, 0.3, 0.15], [0.2, 0.35, 0.2, 0.25]]))
TREE = parse_newick(
    "(((a:.2,b:.2):.1,(c:.1,d:.3):.1):.1,((e#1:.3,f:.2):.2,g:.3):.1,(h:.2,(i:.1,j:.2):.2):.1);"
)
# 6% of mutations change several bases, and five equally common classes differ sixteenfold in rate.
NEUTRAL_VALUES = {
    "double_ratio": 0.05 / 0.94,
    "triple_ratio": 0.01 / 0.94,
    **{f"synonymous_ratio{number}": 0.5 for number in range(1, 5)},
    **{f"synonymous_p{number}": 0.2 for number in range(1, 5)},
}
# By test: the generating model, its values without selection, and those that add selection.
GENERATORS = {
    "branch_site_a": (
        "branch_site_a",
        {"omega0": 0.1, "omega2": 1.0, "p0": 0.68, "p2": 0.15},
        {"omega2": 6.0},
    ),
    "m8_vs_m8a": ("m8", {"beta_p": 0.5, "beta_q": 2.0, "p0": 0.9, "omega_s": 1.0}, {"omega_s": 3.0}),
    "m2a": ("m2a", {"omega0": 0.1, "omega2": 1.0, "p0": 0.7, "p2": 0.1}, {"omega2": 3.0}),
    "m8": ("m8", {"beta_p": 0.5, "beta_q": 2.0, "p0": 1.0, "omega_s": 3.0}, {"p0": 0.9}),
    "busted": (
        "busted",
        {"omega1": 0.05, "omega2": 0.5, "omega3": 1.0, "p1": 0.6, "p3": 0.1},
        {"omega3": 6.0},
    ),
}
EXAMPLES = {
    "HIV": ("HIVNSsites/HIVenvSweden.txt", "HIVNSsites/HIVenvSweden.trees"),
    "lysin": ("lysin/lysin.nuc", "lysin/lysin.trees"),
    "MHC": ("MHC.Swanson2002MBE/bigmhc.phy", "MHC.Swanson2002MBE/bigmhc.trees"),
}


def analyse_and_confirm(alignment, tree, models, **options):
    """Return the plain and the confirmed analysis of `alignment` under `models`."""
    analyser, options = (
        GeneAnalyser(alignment, tree),
        AnalysisOptions(models, standard_errors=False, **options),
    )
    analysis = analyser.analyse(options=options)
    return analysis, confirm_tests(analyser, analysis, options)


def count_rejections(genes, test_name):
    """Return how many of `genes`, each an alignment and a tree, the plain and the confirmed test reject."""
    counts = Counter()
    for alignment, tree in genes:
        test = analyse_and_confirm(alignment, tree, MODELS_BY_TEST[test_name], site_posteriors=False)[
            1
        ].tests[test_name]
        counts.update(plain=int(test.chi_squared_p_value <= 0.05), confirmed=int(test.p_value <= 0.05))
    return counts["plain"], counts["confirmed"]


def plant_fault(alignment, tip, fault, rng):
    """Return `alignment` with the `fault` in the sequence `tip`, at a position drawn with `rng`."""
    bases, codon_bases = alignment.base_sets.copy(), (1 << CODE.base_indices).astype(np.uint8)
    allowed_codons = CODE.match_codons(bases[tip])
    sites, codons = np.flatnonzero(allowed_codons.sum(axis=1) == 1), allowed_codons.argmax(axis=1)
    if fault == "shifted stretch":
        first = sites[rng.integers(len(sites) - STRETCH_CODONS)]
        stretch = bases[tip, first : first + STRETCH_CODONS]
        stretch[:] = np.roll(stretch.ravel(), 1).reshape(-1, 3)
        stretch[~CODE.match_codons(stretch).any(axis=1)] = 15
    elif fault == "paralog":
        rates = build_rate_matrix(
            CODE, MUTATION.build_matrix(3.0), 0.5, MUTATION.compute_substitution_rate(0.5, 3.0)
        )
        matrix = compute_transition_matrices(rates, MUTATION.codon_frequencies, np.array([PARALOG_DISTANCE]))[
            0
        ]
        bases[tip, sites] = codon_bases[draw_states(matrix[codons[sites]], rng)]
    elif fault == "multi-nucleotide change":
        site = rng.choice(sites)
        is_candidate = (CODE.difference_counts[codons[site]] == 3) & ~CODE.is_synonymous[codons[site]]
        bases[tip, site] = codon_bases[rng.choice(np.flatnonzero(is_candidate))]
    return replace(alignment, base_sets=bases)


def iter_faulty_genes(gene_count, fault):
    """Yield mammalian genes with the `fault` in one sequence, whose branch is the foreground."""
    for number in range(gene_count):
        alignment, tree = load_mammal(get_data_directory(), 100 + number, TAXON_COUNT)
        rng = np.random.default_rng(number)
        tip = rng.integers(tree.tip_count)
        yield (
            plant_fault(alignment, tip, fault, rng),
            label_branches(tree, np.arange(tree.branch_count) == tip),
        )


def iter_simulated_genes(gene_count, test_name, *, has_selection):
    """Yield genes for `test_name`: with selection, or else with NEUTRAL_VALUES."""
    model_name, values, selection_values = GENERATORS[test_name]
    options = ModelOptions(
        nucleotide_model="hky",
        multinucleotide_changes=not has_selection,
        synonymous_rate_classes=1 if has_selection else 5,
        branch_classes=("all",),
    )
    for number in range(gene_count):
        simulation = simulate_model(
            get_model(model_name).build_mixture(options),
            {"kappa": 3.0, **values, **(selection_values if has_selection else NEUTRAL_VALUES)},
            mutation=MUTATION,
            tree=TREE,
            site_count=SITE_COUNT,
            generator=np.random.default_rng(number),
            marked=np.array(TREE.branch_labels) == "1" if test_name == "branch_site_a" else None,
        )
        yield simulation.alignment, TREE


def iter_example_rows():
    """Yield the p-values and the discovered sites of each example, without and with confirmation."""
    for name, paths in EXAMPLES.items():
        alignment, tree = load_with_tree(*(get_data_directory() / "paml_examples" / path for path in paths))
        plain, confirmed = analyse_and_confirm(alignment, tree, ("m2a", "m8a", "m8"))
        for test_name, report in (("m2a", "m2a"), ("m8", "m8"), ("m8_vs_m8a", "m8")):
            p_values = (f"{analysis.tests[test_name].p_value:.2g}" for analysis in (plain, confirmed))
            yield (
                name,
                test_name,
                *p_values,
                *(analysis.sites[report].is_discovered.sum() for analysis in (plain, confirmed)),
            )


def iter_order_rows(gene_count):
    """Yield RELAX's p-values for three orders of each gene's taxa, and the smallest gain over the null."""
    for number in range(gene_count):
        alignment, tree = load_mammal(get_data_directory(), 50 + number, TAXON_COUNT)
        p_values, gains = [], []
        for seed in range(3):
            tips = np.random.default_rng(seed).permutation(tree.tip_count).tolist()
            lengths, labels = [*tree.branch_lengths, np.nan], [*tree.branch_labels, ""]
            reordered = build_tree(
                tree.parent_indices.tolist(), {tip: tree.tip_names[tip] for tip in tips}, lengths, labels
            )
            analysis = GeneAnalyser(alignment.select_taxa(reordered.tip_names), reordered).analyse(
                options=AnalysisOptions(("relax",), standard_errors=False)
            )
            p_values.append(analysis.tests["relax"].p_value)
            gains.append(analysis.fits["relax"].log_likelihood - analysis.fits["relax_null"].log_likelihood)
        yield number, *(f"{p_value:.3g}" for p_value in p_values), f"{min(gains):.4f}"


def print_rows(header, rows):
    """Print a Markdown table, one row at a time."""
    print(format_table(header, []))
    for row in rows:
        print(format_table(row, []).partition("\n")[0], flush=True)


def main(case, gene_count="100", *test_names):
    """Print the table of `case`, for `gene_count` genes and the tests `test_names` or the default ones."""
    gene_count, test_names = int(gene_count), test_names or DEFAULT_TEST_NAMES
    if case == "faults":
        faults = ("none", "shifted stretch", "paralog", "multi-nucleotide change")
        print_rows(
            ["Test", "Fault", "Plain rejections", "Confirmed"],
            (
                (name, fault, *count_rejections(iter_faulty_genes(gene_count, fault), name))
                for name in test_names
                for fault in faults
            ),
        )
    elif case in ("null", "power"):
        print_rows(
            ["Test", "Plain rejections", "Confirmed"],
            (
                (
                    name,
                    *count_rejections(
                        iter_simulated_genes(gene_count, name, has_selection=case == "power"), name
                    ),
                )
                for name in test_names
            ),
        )
    elif case == "examples":
        print_rows(
            ["Gene", "Test", "Plain p", "Confirmed p", "Plain sites", "Confirmed sites"], iter_example_rows()
        )
    elif case == "order":
        print_rows(["Gene", "p", "p", "p", "Smallest gain"], iter_order_rows(gene_count))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:] or [""])
