"""Random trees, genes and parameter values for the codon tests."""

import numpy as np

from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.catalogue import get_model, list_model_names
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.mutation import MuseGaut
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.alignment import CodonAlignment
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.tree import Tree

HYPHY_MODEL_NAMES = ("busted", "relax", "fel", "meme")
MODEL_NAMES = tuple(name for name in list_model_names() if name not in HYPHY_MODEL_NAMES)
PAPER_MODEL_NAMES = (
    "m0",
    "m3",
    "clm3",
    "pgbsm_null",
    "pgbsm",
    "branch_site_a_null",
    "branch_site_a",
    "branch_site_b",
)
EIGHT_TIP_TREE = parse_newick("(((a:.2,b:.3):.2,(c:.2,d:.2)#1:.6):.2,((e:.3,f:.2):.2,(g:.2,h:.4):.3):.2);")
MARKED_BRANCHES = np.array([mark == "1" for mark in EIGHT_TIP_TREE.branch_labels])
TRAIT_CODES = mark_descendants(EIGHT_TIP_TREE, MARKED_BRANCHES)[:8].astype(int)
NULL_PARAMETERS = {"kappa": 3.0, "omega1": 0.08, "omega2": 1.5, "p1": 0.75, "delta": 0.2, "pi0": 0.4}
POSITION_FREQUENCIES = np.array([[0.2, 0.25, 0.3, 0.25], [0.35, 0.25, 0.25, 0.15], [0.2, 0.35, 0.3, 0.15]])


def make_mixture(name, components=("cw", "bw"), switching=True, **options):
    """Return the site mixture of the model `name`, with these `ModelOptions`."""
    return get_model(name).build_mixture(
        ModelOptions(components=tuple(components), switching=switching, **options)
    )


def simulate_test_gene(
    sites,
    seed,
    tree=EIGHT_TIP_TREE,
    marked=MARKED_BRANCHES,
    name="pgbsm",
    values=NULL_PARAMETERS,
    **overrides,
):
    """Return a simulation of `sites` codons from `seed`, on `tree` with the `marked` branches.

    The model `name` has the parameter `values`, and no trait-associated sites unless `overrides` set them.
    """
    return simulate_model(
        make_mixture(name),
        {**values, "pi_cw": 0.0, "pi_bw": 0.0, **overrides},
        mutation=MuseGaut(get_genetic_code(1), POSITION_FREQUENCIES),
        tree=tree,
        site_count=sites,
        generator=np.random.default_rng(seed),
        marked=marked,
    )


def make_random_tree(tip_count, rng, allow_polytomies=True):
    """Return a random tree of `tip_count` tips from `rng`, with some trifurcations if `allow_polytomies`."""
    parent_indices, subtree_roots = [-1] * tip_count, list(range(tip_count))
    while len(subtree_roots) > 1:
        rng.shuffle(subtree_roots)
        for _ in range(min(len(subtree_roots), 3 if allow_polytomies and rng.random() < 0.25 else 2)):
            parent_indices[subtree_roots.pop()] = len(parent_indices)
        subtree_roots.append(len(parent_indices))
        parent_indices.append(-1)
    names = tuple(f"t{tip}" for tip in range(tip_count))
    return Tree(
        names,
        np.array(parent_indices),
        rng.uniform(0.05, 1.5, len(parent_indices) - 1),
        ("",) * (len(parent_indices) - 1),
    )


def make_random_alignment(tree, site_count, code_number, rng):
    """Return `site_count` random codons for the tips of `tree`, under the NCBI code `code_number`.

    They include conserved, variable and repeated columns, gaps and ambiguity codes, drawn with `rng`.
    """
    code = get_genetic_code(code_number)
    base_codons = rng.integers(len(code.codons), size=site_count)
    is_candidate = np.where(
        rng.random((site_count, 1)) < 0.5,
        code.is_synonymous[base_codons],
        code.difference_counts[base_codons] <= 1,
    )
    codons = (is_candidate * rng.random((tree.tip_count, *is_candidate.shape))).argmax(axis=2)
    bases = (1 << code.base_indices[codons]).astype(np.uint8)
    bases |= rng.integers(16, size=bases.shape, dtype=np.uint8) * (rng.random(bases.shape) < 0.05)
    bases[rng.random(codons.shape) < 0.1] = 15
    bases[:, -1] = bases[:, 0]
    return CodonAlignment(tree.tip_names, bases, np.arange(1, site_count + 1), code_number)


def draw_parameter_values(mixture, rng):
    """Return random values from `rng` for the parameters of `mixture`, within their bounds."""
    values = {}
    for parameter in mixture.parameters:
        free_value = (
            rng.uniform(0.1, 0.8)
            if parameter.kind == "proportion"
            else parameter.lower_bound + rng.uniform(0.05, min(3, parameter.upper_bound - 0.1))
        )
        values[parameter.name] = values.get(parameter.offset_parameter, 0.0) + free_value * (
            1 - sum(values[name] for name in parameter.preceding_proportions)
        )
    return values
