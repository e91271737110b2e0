"""Public genes with their traits, and made-up traits from generators that the trait test does not assume."""

from dataclasses import replace

import numpy as np

from evobatch.association.options import TraitTestOptions
from evobatch.association.trait_test import TraitTester
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.gene_data import GeneInputConfig, prepare_gene
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.traits.substitution_mapping import SubstitutionMapper
from evobatch.formats.molecular.sequence_files import read_tree
from evobatch.formats.trait_tables import read_traits
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.model import encode_states

# Where they are not alignment.fasta.gz, tree.nwk, traits.csv and code 1.
FILES = {
    "pepc": ("PEPC.alignment.fa", "PEPC.tree.nwk", "phenotypes.csv", 1),
    "amaranth": ("C4Amaranthaceae.ali", "amaranth.tree", "phenotypes.csv", 1),
    "squamate_mtdna": ("alignment.fasta.gz", "tree.nwk", "traits.csv", 2),
    "genes_mammals": ("genes/*", "tree.nwk", "traits.csv", 1),
    "genes_isopods": ("genes/*", "tree.nwk", "traits.csv", 1),
}
# Alignment columns, model-labelled from the literature.
KNOWN_SITES = {"pepc": [778], "amaranth": [260, 288], "prestin": [400, 392, 14]}
GENERATORS = ("small clades", "large clades", "threshold", "scattered", "three states", "unknown tips")


def load_data_set(data, name):
    """Return the input configuration of the data set `name` under `data`, and its genes' paths.

    An unrooted tree is rooted at its midpoint.
    """
    pattern, newick, table, code = FILES.get(name, ("alignment.fasta.gz", "tree.nwk", "traits.csv", 1))
    tree = read_tree(data / name / newick)[0]
    traits = read_traits(data / name / table, tree.tip_names, ())
    outgroup = () if tree.is_rooted else ("midpoint",)
    input_config = GeneInputConfig(
        tree=tree,
        genetic_code=code,
        outgroup=outgroup,
        trait_names=traits.trait_names,
        states_by_taxon=traits.states_by_taxon,
    )
    return input_config, sorted((data / name).glob(pattern))


def load_single_gene(data, name):
    """Return the only gene of the data set `name` under the directory `data`."""
    input_config, (path,) = load_data_set(data, name)
    return prepare_gene(path.read_bytes(), input_config)


def build_trait_tester(gene, **options):
    """Return a `TraitTester` for `gene`, with the fields `options` of `TraitTestOptions`."""
    m0 = GeneAnalyser(gene.alignment, gene.tree).get_fit_cache(AnalysisOptions()).m0_fit
    return TraitTester(SubstitutionMapper(m0).map_substitutions(), TraitTestOptions(**options))


def draw_unrelated_trait(generator, species, gene, rng):
    """Return state codes for `gene`'s taxa, drawn by `generator` on the tree `species` until they vary."""
    tips = [species.tip_names.index(name) for name in gene.tree.tip_names]
    while True:
        states = draw_species_states(generator, species, rng)[tips]
        if (trait := encode_states(["" if state < 0 else str(state) for state in states])).max() > 0:
            return trait


def draw_species_states(generator, tree, rng):
    """Return a state for each tip of `tree`, or -1 for unknown, from the named `generator`."""

    def draw_clades(count, largest):
        stems = rng.choice(
            np.flatnonzero(tree.sum_over_descendant_tips(np.ones(tree.tip_count))[:-1] <= largest), count
        )
        return mark_descendants(tree, np.isin(range(tree.branch_count), stems))[: tree.tip_count].astype(int)

    def draw_threshold_states(*quantiles):
        values = np.zeros(len(tree.parent_indices))
        steps = rng.normal(size=tree.branch_count) * np.sqrt(
            np.nan_to_num(tree.branch_lengths, nan=1.0) + 1e-9
        )
        for branch in reversed(range(tree.branch_count)):
            values[branch] = values[tree.parent_indices[branch]] + steps[branch]
        return np.searchsorted(
            np.quantile(values[: tree.tip_count], sorted(quantiles)), values[: tree.tip_count]
        )

    match generator:
        case "small clades":
            return draw_clades(rng.integers(3, 9), 6)
        case "large clades":
            return draw_clades(rng.integers(2, 6), 20)
        case "scattered":
            return (rng.random(tree.tip_count) < rng.uniform(0.05, 0.4)).astype(int)
        case "three states" if rng.random() < 0.5:
            return np.maximum(draw_clades(3, 6), 2 * draw_clades(3, 6))
        case "three states":
            return draw_threshold_states(*rng.uniform(0.1, 0.9, 2))
        case "unknown tips":
            return np.where(
                rng.random(tree.tip_count) < 0.2, -1, draw_threshold_states(rng.uniform(0.5, 0.9))
            )
    return draw_threshold_states(rng.uniform(0.5, 0.9))


def plant_convergence(gene, trait, sites, rng):
    """Return `gene` with one new amino acid, at `sites` random sites, in most taxa with a derived `trait`."""
    code, bases = get_genetic_code(gene.alignment.genetic_code), gene.alignment.base_sets.copy()
    derived = (trait >= 0) & (trait != np.bincount(trait[trait >= 0]).argmax())
    for site in rng.choice(bases.shape[1], sites, replace=False):
        consensus_codon = code.match_codons(bases[:, site]).sum(axis=0).argmax()
        codon = rng.choice(
            np.flatnonzero(
                (code.difference_counts[consensus_codon] == 1) & ~code.is_synonymous[consensus_codon]
            )
        )
        bases[derived & (rng.random(len(trait)) < 0.8), site] = 1 << code.base_indices[codon]
    return replace(gene, alignment=replace(gene.alignment, base_sets=bases))
