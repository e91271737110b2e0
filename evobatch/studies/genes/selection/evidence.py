"""The stored variables that qualify a finding of selection: its confirmation, and the data at each site."""

from collections.abc import Sequence

import numpy as np

from evobatch.codon.records import GeneAnalysis
from evobatch.study_interface import Block, VariableSchema

_SITE_ESTIMATES = {
    "alpha": "Under fel and meme: the site's synonymous rate, relative to the gene's",
    "beta": "Its nonsynonymous rate on the tested branches; under meme, during an episode",
    "beta_background": "Its nonsynonymous rate on the other branches",
    "omega_minus": "Under meme: its dN/dS outside the episodes",
    "p_plus": "Under meme: the probability that a tested branch has an episode",
}
_SITE_TEST_FIELDS = {
    "statistic": "Under fel and meme: twice the site's gain in log-likelihood over dN/dS = 1",
    "p_value": "Its p-value, as HyPhy reports it",
    "q_value": "For dN/dS above one: Benjamini-Hochberg, over the gene's variable sites",
}


def define_evidence_variables(trait_dimensions: tuple[str, ...]) -> dict[str, VariableSchema]:
    """Return the schemas, by name, of the variables for confirmations, tests of single sites and support.

    `trait_dimensions` is `("trait",)` if the run has several traits, and otherwise empty.
    """
    by_gene, by_site = ("gene", *trait_dimensions), ("site", *trait_dimensions)
    by_test, by_component = (*by_gene, "test"), (*by_site, "component")
    return {
        "confirmation_statistic": VariableSchema(
            by_test, "float64", "For a test of selection that rejects: its statistic when it is repeated"
        ),
        "confirmation_p_value": VariableSchema(by_test, "float64", "The p-value of that repetition"),
        "unconfirmed_cause": VariableSchema(by_test, "str", "What explains a finding that was not confirmed"),
        "confirmation_masked": VariableSchema(
            by_gene, "str", "The suspect data that the repetition left out"
        ),
        **{
            f"site_test_{name}": VariableSchema(by_component, "float64", description)
            for name, description in _SITE_TEST_FIELDS.items()
        },
        **{
            f"site_{name}": VariableSchema(by_component, "float64", description)
            for name, description in _SITE_ESTIMATES.items()
        },
        "site_codons": VariableSchema(
            by_site, "str", "Its codons with their counts, in runs of up to 1,000 tests"
        ),
        "site_changed_sequences": VariableSchema(
            by_site, "float32", "Sequences that have an amino acid other than the site's commonest"
        ),
        "site_changed_branches": VariableSchema(
            by_site, "float32", "Branches on which parsimony changes its amino acid"
        ),
        "site_changed_foreground_branches": VariableSchema(
            by_site, "float32", "Those of them in the foreground"
        ),
    }


def build_confirmation_block(analysis: GeneAnalysis) -> Block:
    """Return the confirmations of the tests of `analysis`, without `gene` and `trait` dimensions.

    A confirmation repeats a significant test with suspect data masked and a richer model. The keys
    `confirmation_statistic`, `confirmation_p_value` and `unconfirmed_cause` have the shape (test,), and are
    NaN or empty for a test that was not repeated. `confirmation_masked` is a string.
    """
    confirmations = [test.confirmation for test in analysis.tests.values()]
    return {
        "confirmation_statistic": [record.statistic if record else np.nan for record in confirmations],
        "confirmation_p_value": [record.p_value if record else np.nan for record in confirmations],
        "unconfirmed_cause": [record.cause if record else "" for record in confirmations],
        "confirmation_masked": "; ".join(analysis.masked_data),
    }


def build_site_evidence_block(
    analysis: GeneAnalysis, components: Sequence[str], *, include_codons: bool
) -> Block:
    """Return the tests of single sites and the support in `analysis`, without a `trait` dimension.

    The tests are those of FEL and MEME, and the support counts the sequences and branches that change each
    site's amino acid. The keys, where they apply, are `site_test_{statistic,p_value,q_value}` and `site_NAME`
    for each estimate, of shape (site, component) with the labels `components`; and
    `site_changed_{sequences,branches, foreground_branches}` and, with `include_codons`, `site_codons`, of
    shape (site,).
    """
    block: Block = {}
    for model_name, result in analysis.site_tests.items():
        columns = {f"test_{name}": getattr(result, name) for name in _SITE_TEST_FIELDS} | result.estimates
        for name, values in columns.items():
            table = block.setdefault(f"site_{name}", np.full((len(values), len(components)), np.nan))
            table[:, components.index(model_name)] = values
    if support := analysis.site_support:
        block |= {
            "site_changed_sequences": support.sequence_counts,
            "site_changed_branches": support.branch_counts,
        }
        if support.foreground_branch_counts is not None:
            block["site_changed_foreground_branches"] = support.foreground_branch_counts
        if include_codons:
            block["site_codons"] = support.codon_summaries
    return block
