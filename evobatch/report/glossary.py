"""The terms that a page defines at their first use. docs/glossary.md lists the same terms."""

import re
from typing import NamedTuple


class GlossaryTerm(NamedTuple):
    """A term, the regular expression that detects its use, and its definition."""

    name: str
    pattern: str
    definition: str


WALK_TERMS = (
    GlossaryTerm(
        "Fisher's geometric model",
        r"geometric model",
        "A phenotype is a point in a space of several traits, fitness falls with its distance from an "
        "optimum, and a mutation is a random step.",
    ),
    GlossaryTerm(
        "Overdominant",
        r"[Oo]verdominan",
        "A mutation is overdominant if its heterozygote is fitter than both homozygotes. It then stays "
        "polymorphic instead of fixing.",
    ),
    GlossaryTerm("Top allele", r"top allele", "The commonest allele in a population's last generation."),
    GlossaryTerm(
        "Hidden allele",
        r"[Hh]idden allele",
        "An allele that selection maintained in the population for a time, but that is not an ancestor of "
        "the final allele.",
    ),
    GlossaryTerm(
        "FA",
        r"\b(FA|fa)\b",
        "Fixation assumed: an order of mutations is scored as if each one fixed before the next arose.",
    ),
    GlossaryTerm(
        "PA",
        r"\b(PA|pa)\b",
        "Polymorphism allowed: an order of mutations is scored with alleles free to coexist at a stable "
        "equilibrium.",
    ),
    GlossaryTerm(
        "SSWM",
        r"\b(SSWM|sswm)\b",
        "Strong selection and weak mutation: beneficial mutations fix one at a time, and no others do.",
    ),
    GlossaryTerm(
        "Effective paths",
        r"[Ee]ffective[ _](number of )?paths",
        "1 / Σ p², where p is the probability of each order of the mutations. It is 1 if one order is "
        "certain, and n if n orders are equally likely.",
    ),
    GlossaryTerm(
        "Accessible path", r"[Aa]ccessible", "An order of mutations in which selection favours every step."
    ),
    GlossaryTerm(
        "Plateau",
        r"[Pp]lateau",
        "Neighbouring genotypes of equal fitness. A plateau with no fitter neighbour ends an adaptive walk, "
        "but is not counted as a peak.",
    ),
    GlossaryTerm(
        "Sign epistasis",
        r"[Ss]ign epistasis",
        "A mutation is beneficial on one genetic background and deleterious on another.",
    ),
    GlossaryTerm(
        "Posterior",
        r"[Pp]osterior|POSTERIOR",
        "The probability of each possibility, such as an order of mutations or the value of a setting, "
        "given the model and what was observed.",
    ),
    GlossaryTerm(
        "Prior",
        r"\b[Pp]rior\b",
        "The distribution of a setting before the data are taken into account: here, the interval from which "
        "the setting was drawn.",
    ),
    GlossaryTerm(
        "F1, F2 and backcross",
        r"\bF[12]\b",
        "The F1 is the offspring of two pure lines, the F2 that of two F1 individuals, and a backcross that "
        "of an F1 individual and one of the pure lines.",
    ),
)
GENE_TERMS = (
    GlossaryTerm(
        "PG-BSM",
        r"PG-BSM|\bpgbsm",
        "The phenotype-genotype branch-site model: a codon model in which some sites change their rate "
        "where a trait changes. Its null model, pgbsm_null, has no such sites.",
    ),
    GlossaryTerm(
        "dN/dS",
        r"dN/dS",
        "The rate of nonsynonymous (amino-acid-changing) substitutions divided by that of synonymous ones; "
        "also called omega (ω). A value below 1 indicates purifying selection, and one above 1 positive "
        "selection.",
    ),
    GlossaryTerm(
        "Origin",
        r"\b\d+ origins|(one|strongest|by|each) origin",
        "A branch on which the trait changed, in either direction. Independent origins are the replicates "
        "of a comparative test.",
    ),
    GlossaryTerm(
        "Simulated traits",
        r"[Ss]imulated traits",
        "Random traits that evolve on the same tree, independently of the gene. The p-value is the "
        "proportion of them that fit the gene at least as well as the real trait.",
    ),
    GlossaryTerm(
        "Change map",
        r"[Cc]hange maps?",
        "One possible history of the trait: the set of branches on which it changed.",
    ),
    GlossaryTerm(
        "Cladewise (cw)",
        r"[Cc]ladewise|\b(cw|CW)\b",
        "A site that evolves faster in the whole clade that descends from a change in the trait.",
    ),
    GlossaryTerm(
        "Reverse cladewise (rcw)",
        r"\b(rcw|RCW)\b",
        "A site that evolves more slowly in the whole clade that descends from a change in the trait.",
    ),
    GlossaryTerm(
        "Branchwise (bw)",
        r"[Bb]ranchwise|\b(bw|BW)\b",
        "A site that evolves faster only on the branches where the trait changed.",
    ),
    GlossaryTerm("Foreground", r"[Ff]oreground", "The branches that a model allows to differ from the rest."),
    GlossaryTerm(
        "q-value",
        r"q-value|\bq ≤",
        "A p-value corrected for multiple testing: the expected proportion of false positives (the false "
        "discovery rate) among all the results that are at least as strong as this one.",
    ),
    GlossaryTerm(
        "Discovered site",
        r"[Dd]iscovered sites?",
        "A site that is significant after controlling for false discoveries, in a gene whose own test is "
        "significant.",
    ),
    GlossaryTerm(
        "AIC",
        r"\bAIC\b",
        "Akaike's information criterion: 2 × (number of parameters) − 2 × (log-likelihood). Lower is better, "
        "and ΔAIC is a model's AIC minus that of the best model of the same data.",
    ),
    GlossaryTerm("Power", r"\b[Pp]ower\b", "The probability that a test detects a real effect."),
)


class Glossary:
    """Tracks which terms of a `study` a page has not defined yet, so that each is defined once."""

    def __init__(self, study: str) -> None:
        self._undefined_terms = list(WALK_TERMS if study in ("walks", "paths") else GENE_TERMS)

    def pop_new_terms(self, *texts: str) -> list[GlossaryTerm]:
        """Return the terms that occur in `texts` and were not returned by an earlier call."""
        new_terms = [term for term in self._undefined_terms if re.search(term.pattern, " ".join(texts))]
        self._undefined_terms = [term for term in self._undefined_terms if term not in new_terms]
        return new_terms
