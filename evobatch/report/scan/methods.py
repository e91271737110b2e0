"""A paragraph that describes how a scan was run, for the methods section of a paper."""

import json

import xarray as xr

from evobatch.association.empirical_null import MIN_GENE_COUNT
from evobatch.association.options import LOSS_HYPOTHESIS, RATE_HYPOTHESIS, RESIDUE_HYPOTHESIS
from evobatch.report.items import format_count, parse_stored_settings

_EVIDENCE_BY_HYPOTHESIS = {
    "cw": "faster change at individual sites",
    "rcw": "slower change at individual sites",
    "bw": "changes on the branches where the trait changed",
    "convergent_cw": "convergence on one amino acid",
    "convergent_bw": "convergence on one amino acid",
    RESIDUE_HYPOTHESIS: "a phylogenetic regression of a continuous trait on each amino acid",
    RATE_HYPOTHESIS: "the rate of the whole gene",
    LOSS_HYPOTHESIS: "premature stops and frameshifts",
}


def write_methods_paragraph(dataset: xr.Dataset) -> str:
    """Return the methods of the scan `dataset`, in which some gene was analysed, as one paragraph."""
    settings, version = parse_stored_settings(dataset), json.loads(dataset.attrs["versions"])["evobatch"]
    gene_count = dataset.attrs.get("scan_gene_count", int((dataset.site_count > 0).sum()))
    trait_types, covariates = set(dataset.trait_type.values), settings["covariates"]
    evidence = dict.fromkeys(_EVIDENCE_BY_HYPOTHESIS[name] for name in dataset.hypothesis.values)
    null_models = [
        "categorical traits had the observed number of species in each state and a similar number of changes"
        if "categorical" in trait_types
        else "",
        "continuous traits were simulated by Brownian motion with noise at the tips, and were "
        "analysed as ranks"
        if "continuous" in trait_types
        else "",
    ]
    sentences = [
        f"We tested {format_count(gene_count, 'gene')} of {dataset.sizes['taxon']:,} species for "
        f"association with {', '.join(dataset.trait.values[:8])}, using evobatch {version}.",
        "Amino-acid substitutions were mapped under the LG model (Le and Gascuel 2008)"
        + (
            " on each gene's own tree, and assigned to the species tree by last common ancestors."
            if settings["gene_trees"]
            else " on the species tree."
        ),
        "Stretches in which the substitutions of one branch were unusually crowded were masked as "
        "likely alignment errors." * settings["mask_suspects"],
        "The substitutions expected for a gene on a branch were the product of the gene's rate, the "
        "branch's length over all genes, and the share of sites with data.",
        f"Each gene was scored for {'; '.join(evidence)}.",
        "These parts were combined as the harmonic mean of their p-values (Wilson 2019).",
        f"The same scores were computed for {int(dataset.calibration_replicates.max()):,} traits "
        f"simulated on the species tree; {', and '.join(filter(None, null_models))}.",
        f"Simulated traits were as closely related to {', '.join(covariates)} as the observed trait was."
        * bool(covariates),
        "Scores were standardised across genes within each trait, and q-values were estimated from the "
        "pooled scores of the simulated traits."
        if gene_count >= MIN_GENE_COUNT
        else "Q-values were computed by the method of Benjamini and Hochberg.",
        "Gene sets were tested in the same way, by the sum of their members' standardised scores."
        * ("gene_set_score" in dataset),
        f"Results with q ≤ {settings['significance']:g} were called significant.",
    ]
    return " ".join(filter(None, sentences))
