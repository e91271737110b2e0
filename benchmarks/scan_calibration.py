"""The tables of docs/scan-methods.md: how a scan does with made-up traits, planted genes and known genes.

EVOBATCH_DATA=DIRECTORY python -m benchmarks.scan_calibration [PART ...], where the parts are those of
`PARTS`.
"""

import sys
import tempfile
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd

import evobatch
from benchmarks.calibration import POWER_CASES, POWER_DESIGN
from benchmarks.common import format_table, get_data_directory
from benchmarks.made_up_traits import draw_trait_table, plant_amino_acids
from benchmarks.scan_data import GENE_SET_FILE, measure_species, read_proteome
from benchmarks.trait_data import FILES, KNOWN_SITES, load_data_set
from evobatch.formats.gene_sets import read_gene_sets
from evobatch.formats.molecular.sequence_files import read_tree
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.labels import label_branches

TRAIT_COUNT, PROTEOME_STEP = 200, 8
# A genome's default, which is the smallest.
GENOME_SETTINGS = {"replicates": 511, "fit_genes": "none"}
SINGLE_GENES = ("pepc", "prestin", "lim2", "amaranth", "pck", "gh19_chitinase", "squamate_mtdna")
FURTHER_GENES = ("atp_alpha1", "rnase1", "lysozyme313", "rnase_t2", "pap", "pepc_sedges")


def summarise_null_scan(results):
    """Return a row for each trait of the scan `results`: its share of small p-values, and any finding."""
    results = results.isel(test=0)
    results = (
        results
        if "trait_status" in results
        else results[["relative_p_value", "significant", "gene_set_q_value"]].expand_dims(
            trait=results.trait.values
        )
    )
    return pd.DataFrame(
        {
            "p_share": (results.relative_p_value <= 0.05).mean("gene").to_series(),
            "has_gene": (results.significant == 1).any("gene").to_series(),
            "has_set": (results.gene_set_q_value <= 0.05).any("gene_set").to_series(),
        }
    )


def run_null_scans(genome_map, gene_sets, trait_count, seed=1):
    """Scan `genome_map` and `gene_sets` for `trait_count` made-up traits, and return a row for each trait."""
    traits, generators = draw_trait_table(
        *measure_species(genome_map), trait_count, np.random.default_rng(seed)
    )
    scans = (
        evobatch.scan_traits(
            genome_map, traits[list(names)], gene_sets=gene_sets, seed=number, **GENOME_SETTINGS
        )
        for number, names in enumerate(batched(traits, 8, strict=False))
    )
    return generators.join(pd.concat(map(summarise_null_scan, scans)))


def draw_gene_sets(genome_map, rng, set_count=300):
    """Return sets of genes of similar size, which share their biases as the members of a real set do."""
    names = [entry.name for entry in sorted(genome_map.entries, key=lambda entry: entry.size_bytes)]
    windows = (names[start : start + 60] for start in rng.integers(len(names) - 30, size=set_count))
    return {
        f"set_{number}": rng.choice(window, rng.integers(5, 25), replace=False)
        for number, window in enumerate(windows)
    }


def format_null_table(traits, title):
    """Return a Markdown table of the rows `traits` by generator, by type and in all; `title` heads it."""
    groups = [(", ".join(key), group) for key, group in traits.groupby(["type", "generator"])]
    rows = [
        [name, len(group), f"{group.p_share.mean():.1%}", group.has_gene.sum(), group.has_set.sum()]
        for name, group in [*groups, *traits.groupby("type"), ("all", traits)]
    ]
    return format_table(
        [
            title,
            "Traits",
            "Genes with relative p ≤ 0.05",
            "Traits with a significant gene",
            "With a significant set",
        ],
        rows,
    )


def tabulate_null_proteins(data):
    """Return the table of made-up traits on a part of the mammal proteome under `data`, with GO sets."""
    genome_map = evobatch.map_substitutions(
        read_proteome(data, PROTEOME_STEP), data / "mammal_proteome/tree.nwk"
    )
    return format_null_table(
        run_null_scans(genome_map, read_gene_sets(data / GENE_SET_FILE), TRAIT_COUNT),
        f"{len(genome_map.genes)} proteins",
    )


def tabulate_null_codons(data):
    """Return the table of made-up traits on the mammals' codon genes under `data`."""
    genome_map = evobatch.map_substitutions(data / "genes_mammals/genes", data / "genes_mammals/tree.nwk")
    traits = run_null_scans(genome_map, draw_gene_sets(genome_map, np.random.default_rng(2)), TRAIT_COUNT)
    return format_null_table(traits, f"{len(genome_map.genes)} codon genes")


def tabulate_fixed_histories(data, trait_count=100):
    """Return the table of `trait_count` made-up traits with labelled histories, on proteins under `data`."""
    genome_map = evobatch.map_substitutions(
        read_proteome(data, PROTEOME_STEP), data / "mammal_proteome/tree.nwk"
    )
    tree, rng, rows = genome_map.tree, np.random.default_rng(3), []
    gene_sets, sizes = (
        read_gene_sets(data / GENE_SET_FILE),
        tree.sum_over_descendant_tips(np.ones(tree.tip_count))[:-1],
    )
    for number in range(trait_count):
        is_clade = mark_descendants(
            tree,
            np.isin(
                range(tree.branch_count),
                rng.choice(np.flatnonzero(sizes <= 5), rng.integers(3, 8), replace=False),
            ),
        )
        # Users mark either whole clades, or only their tips.
        labels = is_clade if number % 2 else is_clade & (np.arange(tree.branch_count) < tree.tip_count)
        labelled_map = replace(genome_map, tree=label_branches(tree, labels))
        trait = pd.DataFrame({"trait": 1 * is_clade[: tree.tip_count]}, tree.tip_names)
        results = evobatch.scan_traits(
            labelled_map, trait, gene_sets=gene_sets, seed=number, **GENOME_SETTINGS
        )
        rows.append(
            summarise_null_scan(results).assign(type="labelled", generator="clades" if number % 2 else "tips")
        )
    return format_null_table(pd.concat(rows), f"{len(genome_map.genes)} proteins")


def tabulate_known_genes(data):
    """Return the ranks of the known genes, and the top sets, for the mammal proteome under `data`."""
    directory = data / "mammal_proteome"
    genome_map = evobatch.map_substitutions(read_proteome(data), directory / "tree.nwk")
    traits = pd.read_csv(directory / "traits.csv", index_col=0)[["subterranean", "marine", "echolocation"]]
    results = evobatch.scan_traits(genome_map, traits, gene_sets=data / GENE_SET_FILE)
    known_genes, rows, all_ranks = pd.read_csv(directory / "known_genes_model_labelled.csv"), [], []
    for trait in traits:
        scan = results.sel(trait=trait)
        ranks = scan.association_score.to_series().rank(ascending=False)[
            known_genes.gene[known_genes.trait == trait]
        ]
        all_ranks += ranks.tolist()
        top_genes, top_sets = (
            ", ".join(scan[name].to_series().nlargest(count).index)
            for name, count in (("association_score", 8), ("gene_set_score", 5))
        )
        counts = f"{int(scan.significant.sum())}, {int((scan.gene_set_q_value <= 0.05).sum())}"
        rows.append([trait, len(ranks), f"{np.exp(np.log(ranks).mean()):.1f}", counts, top_genes, top_sets])
    rows.append(["all", len(all_ranks), f"{np.exp(np.log(all_ranks).mean()):.1f}", "", "", ""])
    return format_table(
        ["Trait", "Known genes", "Geometric mean rank", "Significant genes, sets", "Top genes", "Top sets"],
        rows,
    )


def run_covariate_scans(genes, tree_path, masses, seed, planted_count=10):
    """Plant sites on body mass and on a trait of mass plus noise, and scan without and with the covariate.

    `genes` has proteins by species, by gene; `masses` is a Series by species. Returns the number of
    significant genes, by type of trait, whether mass is a covariate, and what the genes were planted on.
    """
    rng, log_masses = np.random.default_rng(seed), np.log(masses.dropna())
    noisy_masses, counts = log_masses + rng.normal(0, log_masses.std(), len(log_masses)), {}
    carriers = {
        "mass": log_masses.nlargest(len(log_masses) // 3).index,
        "trait": noisy_masses.nlargest(len(log_masses) // 3).index,
    }
    planted = dict(zip(carriers, rng.choice(list(genes), (2, planted_count), replace=False), strict=True))
    edited_genes = {
        name: plant_amino_acids(genes[name], carriers[cause], 6, rng)
        for cause in carriers
        for name in planted[cause]
    }
    genome_map = evobatch.map_substitutions(genes | edited_genes, tree_path)
    traits = pd.DataFrame(
        {
            "continuous": noisy_masses,
            "categorical": 1.0 * noisy_masses.index.isin(carriers["trait"]),
            "mass": masses.dropna(),
        }
    ).reindex(masses.index)
    for covariates in ([], ["mass"]):
        results = evobatch.scan_traits(genome_map, traits, covariates=covariates, **GENOME_SETTINGS)
        for trait in ("continuous", "categorical"):
            is_significant = results.significant.sel(trait=trait).squeeze().to_series()
            found = {cause: is_significant[names].sum() for cause, names in planted.items()}
            counts[trait, bool(covariates)] = found | {"neither": is_significant.sum() - sum(found.values())}
    return pd.DataFrame(counts).T


def tabulate_covariates(data, repeat_count=5):
    """Return the table of planted genes found without and with a covariate, on proteins under `data`."""
    genes, directory = read_proteome(data, PROTEOME_STEP), data / "mammal_proteome"
    masses = pd.read_csv(directory / "continuous.csv", index_col=0).adult_weight_g
    counts = sum(
        run_covariate_scans(genes, directory / "tree.nwk", masses, seed) for seed in range(repeat_count)
    )
    rows = [
        [trait, "mass" if has_covariate else "none", *row]
        for (trait, has_covariate), row in counts.sort_index().iterrows()
    ]
    return format_table(
        [
            "Trait",
            "Covariate",
            f"Of {10 * repeat_count} planted on mass",
            f"Of {10 * repeat_count} planted on the trait",
            "Other genes",
        ],
        rows,
    )


def list_top_opsin_sites(data, filename):
    """Return the ten best sites for λmax in the opsins' `filename` under `data`, with measured shifts."""
    directory = data / "opsins"
    genome_map = evobatch.map_substitutions(directory / filename, directory / "tree.nwk", outgroup="midpoint")
    results = evobatch.scan_traits(
        genome_map, pd.read_csv(directory / "traits.csv", index_col=0), reference="Bovine", replicates=1023
    )
    shifts = (
        pd.read_csv(directory / "single_mutant_shifts.csv")
        .groupby("bovine_position")
        .shift_nm.agg(lambda values: values.abs().max())
    )
    sites = evobatch.get_table(results, "sites").drop_duplicates("site").nlargest(10, "score")
    return sites.assign(shift=sites.reference_site.map(shifts), gene_p_value=results.p_value.item())


def tabulate_opsins(data):
    """Return the table of the top sites for λmax of the opsins under `data`."""
    sites = list_top_opsin_sites(data, "protein.fasta")
    rows = [
        [
            f"{sites.gene_p_value.iloc[0]:.2g}",
            ", ".join(map(str, sites.reference_site)),
            (sites["shift"] >= 5).sum(),
        ]
    ]
    return format_table(["p", "Top ten sites, as in bovine rhodopsin", "With a shift of 5 nm or more"], rows)


def scan_single_gene(data, name):
    """Return the scan of the one gene of the data set `name` under `data`."""
    config, [path] = load_data_set(data, name)
    tree_path = data / name / FILES.get(name, ("", "tree.nwk"))[1]
    genome_map = evobatch.map_substitutions(
        path, tree_path, genetic_code=config.genetic_code, outgroup=config.outgroup
    )
    traits = pd.DataFrame.from_dict(config.states_by_taxon, "index").iloc[:, :1]
    return evobatch.scan_traits(genome_map, traits, fit_genes="none")


def tabulate_single_genes(data):
    """Return the table of single genes under `data` that have a published link to a trait."""
    rows = []
    for name in (*SINGLE_GENES, *FURTHER_GENES):
        results = scan_single_gene(data, name)
        ranks = results.site_score.to_series().rank(ascending=False)[KNOWN_SITES.get(name, [])]
        values = [
            f"{results.origins.item():.0f}",
            f"{results.p_value.item():.2g}",
            results.discovered_sites.item(),
            results.strongest_hypothesis.item(),
        ]
        rows.append([name, *values, ", ".join(f"{rank:.0f}" for rank in ranks)])
    return format_table(
        ["Gene", "Origins", "p", "Sites discovered", "Strongest hypothesis", "Ranks of known sites"], rows
    )


def tabulate_power(_data):
    """Return the table of power on the simulated codon genes of docs/calibration.md, each scanned alone."""
    rows = []
    for kind, share in POWER_CASES:
        with tempfile.TemporaryDirectory() as directory:
            settings = POWER_DESIGN | {"affected_classes": kind, "affected": share, "executor": "serial"}
            evobatch.run("simulate", settings, output=directory).close()
            traits, counts = pd.read_csv(Path(directory, "phenotypes.csv"), index_col=0), np.zeros(4, int)
            for path in sorted(Path(directory, "alignments").iterdir()):
                genome_map = evobatch.map_substitutions(path, Path(directory, "tree.nwk"))
                results = evobatch.scan_traits(genome_map, traits, fit_genes="none", replicates=2047)
                is_true = (
                    pd.read_csv(Path(directory, "true_classes", f"{path.stem}.csv")).iloc[:, -1].to_numpy()
                    == kind
                )
                is_discovered = results.site_discovered.any("component").values
                counts += [
                    results.significant.item(),
                    (is_discovered & is_true).sum(),
                    is_true.sum(),
                    (is_discovered & ~is_true).sum(),
                ]
        rows.append(
            [
                kind,
                f"{share:.0%}",
                f"{counts[0]} of {POWER_DESIGN['replicates']}",
                f"{counts[1]} of {counts[2]}",
                counts[3],
            ]
        )
    return format_table(
        ["Kind of site", "Share", "Genes that reject", "True sites discovered", "False sites"], rows
    )


def tabulate_gene_trees(data):
    """Return the convergent sites of the Jaltomata genes under `data`, without and with their own trees.

    The data have no species tree, so the gene tree that shares the most splits with the others stands in.
    """
    directory, rows = data / "jaltomata", []

    def list_splits(path):
        tree = read_tree(path)[0]
        clades = mark_descendants(tree, np.eye(tree.branch_count, dtype=bool))[:, : tree.tip_count]
        return {
            frozenset(np.array(tree.tip_names)[clade != clade[tree.tip_names.index("Capana")]])
            for clade in clades
        }

    splits = {path: list_splits(path) for path in sorted((directory / "trees").iterdir())}
    tree_path = max(splits, key=lambda path: sum(len(splits[path] & other) for other in splits.values()))
    for gene_trees in (None, directory / "trees"):
        genome_map = evobatch.map_substitutions(
            directory / "msa", tree_path, outgroup="Capana", gene_trees=gene_trees
        )
        genes = [genome_map.load_gene(entry.key) for entry in genome_map.entries]
        changes = sum(gene.counts.changes.sum() for gene in genes)
        rows.append(
            [
                "gene trees" if gene_trees else "species tree",
                len(genes),
                f"{changes:,.0f}",
                sum(gene.convergent_site_count for gene in genes),
            ]
        )
    return format_table(["Mapped on", "Genes", "Changes", "Convergent sites"], rows)


PARTS = {
    "proteins": tabulate_null_proteins,
    "codons": tabulate_null_codons,
    "histories": tabulate_fixed_histories,
    "known": tabulate_known_genes,
    "covariates": tabulate_covariates,
    "opsins": tabulate_opsins,
    "genes": tabulate_single_genes,
    "power": tabulate_power,
    "trees": tabulate_gene_trees,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(PARTS[part](get_data_directory()), end="\n\n", flush=True)
