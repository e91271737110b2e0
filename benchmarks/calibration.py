"""The tables of docs/calibration.md: how the trait test does on real and simulated genes.

EVOBATCH_DATA=DIRECTORY python -m benchmarks.calibration [level | known | genomes | power]
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import evobatch
from benchmarks.common import format_table, get_data_directory
from benchmarks.trait_data import (
    GENERATORS,
    KNOWN_SITES,
    build_trait_tester,
    draw_unrelated_trait,
    load_data_set,
    load_single_gene,
    plant_convergence,
)
from evobatch.association.empirical_null import compute_relative_p_values
from evobatch.codon.gene_data import prepare_gene
from evobatch.errors import InputError
from evobatch.numerics.blas_threads import limit_blas_threads

GENOMES = ("genes_mammals", "genes_isopods")
PLANTED_EVERY, PLANTED_SITES = 20, 3
POWER_CASES = (("cw", 0.05), ("rcw", 0.2), ("bw", 0.03), ("convergent", 0.02))


def build_balanced_newick(tip_count):
    """Return a balanced tree of `tip_count` tips, a power of two, with every length 0.15."""
    clades = [f"t{tip}:0.15" for tip in range(tip_count)]
    while len(clades) > 1:
        clades = [f"({left},{right}):0.15" for left, right in zip(clades[::2], clades[1::2], strict=True)]
    return f"{clades[0]};"


POWER_DESIGN = {
    "newick": build_balanced_newick(32),
    "origins": 5,
    "sites": 300,
    "replicates": 20,
    "report": False,
}


def run_unrelated_trait_tests(data, every=1, traits=12, seed=1):
    """Test every `every`-th gene under the directory `data` against `traits` unrelated traits.

    Returns a DataFrame with one row per test. The traits come from each generator in turn.
    """
    rng, rows = np.random.default_rng(seed), []
    for name in GENOMES:
        rules, paths = load_data_set(data, name)
        for path in paths[::every]:
            gene = prepare_gene(path.read_bytes(), rules)
            tester = build_trait_tester(gene)
            for generator in np.resize(GENERATORS, traits):
                test = tester.run_test(draw_unrelated_trait(generator, rules.tree, gene, rng), rng)
                rows.append(
                    (name, generator, test.p_value, test.rank_p_value, test.sites.is_discovered.any())
                )
    return pd.DataFrame(rows, columns=["genes", "generator", "p_value", "rank_p_value", "has_site"])


def tabulate_false_positive_rates():
    """Return a Markdown table of rejection rates for unrelated traits."""
    tests = run_unrelated_trait_tests(get_data_directory())
    groups = [*tests.groupby("generator", sort=False), *tests.groupby("genes", sort=False), ("All", tests)]
    rows = [
        [
            name,
            f"{len(group):,}",
            *(
                f"{is_positive.mean():.1%}"
                for is_positive in (group.p_value <= 0.05, group.p_value <= 0.01, group.has_site)
            ),
        ]
        for name, group in groups
    ]
    return format_table(["Traits or genes", "Tests", "p ≤ 0.05", "p ≤ 0.01", "Any site discovered"], rows)


def run_known_gene_test(data, name, seed=1):
    """Return the trait test of the data set `name` under `data`, and the ranks of its known sites."""
    gene = load_single_gene(data, name)
    test = build_trait_tester(gene).run_test(gene.encode_trait(0), np.random.default_rng(seed))
    ranked = gene.alignment.site_numbers[np.argsort(-test.sites.score)].tolist()
    return test, [ranked.index(site) + 1 for site in KNOWN_SITES.get(name, ())]


def tabulate_known_genes():
    """Return a Markdown table of the tests of genes with a published association."""
    rows = []
    for name in ("pepc", "prestin", "lim2", "amaranth", "pck", "gh19_chitinase", "squamate_mtdna"):
        test, ranks = run_known_gene_test(get_data_directory(), name)
        rows.append(
            [
                name,
                test.origin_count,
                f"{test.p_value:.2g}",
                test.sites.is_discovered.sum(),
                ", ".join(map(str, ranks)),
            ]
        )
    return format_table(["Gene", "Origins", "p", "Sites discovered", "Ranks of known sites"], rows)


def tabulate_genome_scans():
    """Return a Markdown table of rejection rates for real traits, with and without planted convergence."""
    rng, rows = np.random.default_rng(1), []
    for name in GENOMES:
        rules, paths = load_data_set(get_data_directory(), name)
        genes = [prepare_gene(path.read_bytes(), rules) for path in paths]
        testers = list(map(build_trait_tester, genes))
        for number, trait in enumerate(rules.trait_names):
            testable = [
                (gene, tester, states)
                for gene, tester in zip(genes, testers, strict=True)
                if (states := _try_encode_trait(gene, number)) is not None
            ]
            tests = [tester.run_test(states, rng) for _, tester, states in testable]
            planted = tests.copy()
            planted[::PLANTED_EVERY] = [
                build_trait_tester(plant_convergence(gene, states, PLANTED_SITES, rng)).run_test(states, rng)
                for gene, _, states in testable[::PLANTED_EVERY]
            ]
            is_detected = _compare_genes(planted)[::PLANTED_EVERY] <= 0.05
            shares = [
                f"{(values <= 0.05).mean():.1%}"
                for values in (np.array([test.p_value for test in tests]), _compare_genes(tests))
            ]
            rows.append([name, trait, len(testable), *shares, f"{is_detected.sum()} of {len(is_detected)}"])
    return format_table(
        ["Genes", "Trait", "Tests", "p ≤ 0.05", "Relative p ≤ 0.05", "Planted genes with that"], rows
    )


def _compare_genes(tests):
    """Return the relative p-value of each of `tests`, the trait tests of all genes for one trait."""
    p_values, rank_p_values = np.array([(test.p_value, test.rank_p_value) for test in tests]).T
    return np.maximum(compute_relative_p_values(rank_p_values), p_values)


def _try_encode_trait(gene, trait_index):
    """Return the state codes of trait `trait_index` for `gene`, or None if it has fewer than two states."""
    try:
        return gene.encode_trait(trait_index)
    except InputError:
        return None


def tabulate_power():
    """Return a Markdown table of power on simulated genes, by kind of affected site."""
    rows = []
    for kind, share in POWER_CASES:
        with tempfile.TemporaryDirectory() as directory:
            settings = POWER_DESIGN | {"affected_classes": kind, "affected": share, "executor": "serial"}
            results = evobatch.run("power", settings, output=directory).load()
        sites = results.sel(component="any", rule="default")
        true, false = int(sites.true_discoveries.sum()), int(sites.false_discoveries.sum())
        rejections = f"{int((results.p_value <= 0.05).sum())} of {POWER_DESIGN['replicates']}"
        rows.append([kind, f"{share:.0%}", rejections, f"{true} of {int(sites.affected_sites.sum())}", false])
    return format_table(
        ["Kind of site", "Share", "Genes that reject", "True sites discovered", "False sites"], rows
    )


if __name__ == "__main__":
    with limit_blas_threads():
        for part in sys.argv[1:] or ("level", "known", "genomes", "power"):
            print(
                {
                    "level": tabulate_false_positive_rates,
                    "known": tabulate_known_genes,
                    "genomes": tabulate_genome_scans,
                    "power": tabulate_power,
                }[part](),
                end="\n\n",
                flush=True,
            )
