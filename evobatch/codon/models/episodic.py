"""HyPhy's BUSTED and RELAX, in which dN/dS is drawn anew for each site and branch."""

from dataclasses import replace
from typing import Any

import numpy as np

from evobatch.codon.models.declaration import CodonModel, InitializationContext, ModelOptions, NestedModel
from evobatch.codon.models.mixture import KAPPA, ModelParameter, ParameterValues, SiteClass, SiteMixture
from evobatch.codon.models.site import M0
from evobatch.codon.processes import EpisodicProcess

BUSTED_CITATION = (
    "Wisotsky SR, Kosakovsky Pond SL, Shank SD, Muse SV (2020). Synonymous site-to-site substitution rate "
    "variation dramatically inflates false positive rates of selection analyses: ignore at your own peril. "
    "Molecular Biology and Evolution 37:2430-2439."
)
RELAX_CITATION = (
    "Wertheim JO, Murrell B, Smith MD, Kosakovsky Pond SL, Scheffler K (2015). RELAX: detecting relaxed "
    "selection in a phylogenetic framework. Molecular Biology and Evolution 32:820-832."
)
# At this dN/dS even a very short branch is saturated, so a larger one has the same likelihood.
MAX_OMEGA = 1e6
PURIFYING_OMEGA = ModelParameter("", "ratio", 1e-8, 1.0)
# A small power of even a tiny dN/dS is far from zero.
RELAXED_OMEGA = ModelParameter("", "base", 1e-300, 1.0)
RELAXATION_K = ModelParameter("relaxation_k", "ratio", 0.0, 50.0)
# The dN/dS and proportion of the third class at each start.
BUSTED_STARTS = ((3.0, 0.1), (60.0, 0.004))
# K, and the larger of the third class's two dN/dS values with its proportion.
RELAX_STARTS = (
    (0.25, 4.0, 0.1),
    (4.0, 4.0, 0.1),
    (0.3, 60.0, 0.006),
    (3.0, 60.0, 0.006),
    (20.0, 300.0, 0.003),
)
# Above this ratio, the likelihood is too flat for a search to find its way back.
MAX_START_OMEGA3 = 60.0
MIN_START_OMEGA, MAX_START_OMEGA = 0.01, 0.8


def _declare_distribution(
    suffix: str, purifying_omega: ModelParameter = PURIFYING_OMEGA
) -> tuple[ModelParameter, ...]:
    """Return the parameters of three classes of dN/dS, with `suffix` after each name.

    They are the ratios `omega1`, `omega2` and `omega3`, then the proportions `p3` and `p1`. The first two
    ratios have the kind and bounds of `purifying_omega`, and the third is at least 1.
    """
    return (
        replace(purifying_omega, name=f"omega1{suffix}"),
        replace(purifying_omega, name=f"omega2{suffix}"),
        ModelParameter(f"omega3{suffix}", "ratio", 1.0, MAX_OMEGA),
        ModelParameter(f"p3{suffix}", "proportion", 0.0, 1.0),
        ModelParameter(f"p1{suffix}", "proportion", 0.0, 1.0, preceding_proportions=(f"p3{suffix}",)),
    )


def _list_suffixes(values: ParameterValues) -> list[str]:
    """Return the suffix, such as "" or "_background", of each key of `values` that starts with "p3".

    `values` is keyed by parameter name, and each suffix identifies one three-class distribution of dN/dS.
    """
    return [name.removeprefix("p3") for name in values if name.startswith("p3")]


def _derive_middle_proportions(values: ParameterValues) -> ParameterValues:
    """Return `p2{suffix}` = 1 - p1 - p3 for each three-class dN/dS distribution in `values`.

    `values` holds each distribution's `omega1`, `omega2`, `p1` and `p3`, with its suffix after the name.
    """
    return {f"p2{suffix}": _build_process(values, suffix).weights[1] for suffix in _list_suffixes(values)}


def _build_process(values: ParameterValues, suffix: str) -> EpisodicProcess:
    """Return the episodic process of one three-class distribution of dN/dS.

    `values` holds its ratios `omega1` to `omega3` and its proportions `p1` and `p3`, each with `suffix`, such
    as "" or "_background", after the name. A missing `omega3` is 1.
    """
    p1, p3 = values[f"p1{suffix}"], values[f"p3{suffix}"]
    omegas = (values[f"omega1{suffix}"], values[f"omega2{suffix}"], values.get(f"omega3{suffix}", 1.0))
    return EpisodicProcess(omegas, (p1, 1 - p3 - p1, p3), suffix)


def _sort_purifying_classes(values: ParameterValues) -> ParameterValues:
    """Return `values` with the first two classes of each distribution in ascending order of dN/dS.

    `values` holds the estimates of BUSTED or RELAX by name. Wherever `omega1` exceeds `omega2` of the same
    suffix, they are exchanged, and `p1` becomes the other class's proportion.
    """
    sorted_values = dict(values)
    for suffix in _list_suffixes(values):
        (omega1, omega2, _), (_, p2, _), _ = _build_process(values, suffix)
        if omega1 > omega2:
            sorted_values |= {f"omega1{suffix}": omega2, f"omega2{suffix}": omega1, f"p1{suffix}": p2}
    return sorted_values


def _make_distribution(mean_omega: float, omega3: float, p3: float, suffix: str = "") -> dict[str, float]:
    """Return initial values for a three-class distribution of dN/dS whose mean is near `mean_omega`.

    The keys are the ratios `omega1` to `omega3` and the proportions `p1` and `p3`, each followed by `suffix`.
    The third class has the dN/dS `omega3`, and at most the proportion `p3`.
    """
    p3 = min(p3, mean_omega / (2 * omega3))
    purifying_mean = float(np.clip((mean_omega - p3 * omega3) / (1 - p3), MIN_START_OMEGA, MAX_START_OMEGA))
    omega1, omega2 = purifying_mean / 4, min(2.5 * purifying_mean, 0.95)
    p1 = (1 - p3) * (omega2 - purifying_mean) / (omega2 - omega1)
    values = {"omega1": omega1, "omega2": omega2, "omega3": omega3, "p3": p3, "p1": p1}
    return {f"{name}{suffix}": value for name, value in values.items()}


def _compute_mean_omega(values: ParameterValues, suffix: str = "") -> float:
    """Return the mean of a three-class dN/dS distribution, with each ratio capped at 10.

    `values` holds its `omega1` to `omega3`, `p1` and `p3`, each with `suffix` after the name. The result is
    at least `MIN_START_OMEGA`.
    """
    omegas, weights, _ = _build_process(values, suffix)
    return max(float(np.minimum(omegas, 10.0) @ weights), MIN_START_OMEGA)


def _has_background(options: ModelOptions) -> bool:
    """Return whether some branches are not tested under `options`."""
    return len(options.branch_classes) > 1


def _declare_busted(options: ModelOptions, *, has_selection: bool) -> SiteMixture:
    """Return BUSTED's mixture under `options`; the tested `omega3` is 1 unless `has_selection`.

    `omega3` is the largest of the three dN/dS classes, so `has_selection=False` gives the null. If
    `options.branch_classes` has several entries, the untested branches get a distribution of their own.
    """
    suffixes = ["_background"] * _has_background(options) + [""]

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the single site class, with a dN/dS distribution from `values` for each branch class.

        `values` is keyed by parameter name; those of untested branches end in "_background".
        """
        first_process, *labelled_processes = (_build_process(values, suffix) for suffix in suffixes)
        return [SiteClass("episodic", 1.0, first_process, tuple(labelled_processes))]

    parameters = [
        parameter
        for suffix in reversed(suffixes)
        for parameter in _declare_distribution(suffix)
        if has_selection or parameter.name != "omega3"
    ]
    return SiteMixture((KAPPA, *parameters), build_classes, True, _derive_middle_proportions)


def _make_busted_null_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return the optimiser's initial points for BUSTED's null, made from the M0 estimates in `context`.

    Each has `omega1` to `omega3`, `p1` and `p3`, with and without the suffix "_background". There is one for
    each of `BUSTED_STARTS` if some branches are untested, and otherwise only the first.
    """
    omega = context.parameter_values["omega"]
    return [
        _make_distribution(omega, 1.0, 0.3) | _make_distribution(omega, *third_class, "_background")
        for third_class in BUSTED_STARTS[: None if _has_background(context.model_options) else 1]
    ]


def _make_busted_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return the optimiser's initial points for BUSTED, made from its null's estimates in `context`.

    Each holds all parameter values by name, with the third dN/dS class from one entry of `BUSTED_STARTS`.
    """
    null_values = context.parameter_values
    return [
        {**null_values, **_make_distribution(1.2 * _compute_mean_omega(null_values), *third_class)}
        for third_class in BUSTED_STARTS
    ]


def _raise_to_power(omega: Any, exponent: Any) -> Any:
    """Return `omega` to the power `exponent`, up to MAX_OMEGA. Both may be arrays, or complex."""
    log_power = exponent * np.log(omega)
    return np.exp(np.where(np.real(log_power) < np.log(MAX_OMEGA), log_power, np.log(MAX_OMEGA)))


def _declare_relax(options: ModelOptions, *, has_relaxation: bool) -> SiteMixture:
    """Return RELAX's mixture under `options`; K is 1 unless `has_relaxation`.

    The test branches have the reference branches' three dN/dS values raised to the power K, so
    `has_relaxation=False` gives the null. An "unclassified" entry in `options.branch_classes` adds a
    distribution for those branches.
    """
    other_suffixes = ["_unclassified"] * ("unclassified" in options.branch_classes)

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the single site class, with processes for the reference, test and any unclassified branches.

        `values` holds the dN/dS distributions by parameter name, and any exponent `relaxation_k`.
        """
        reference = _build_process(values, "")
        test_omegas = tuple(
            _raise_to_power(omega, values["relaxation_k"]) if has_relaxation else omega
            for omega in reference.omegas
        )
        test = EpisodicProcess(test_omegas, reference.weights, "test")
        others = (_build_process(values, suffix) for suffix in other_suffixes)
        return [SiteClass("episodic", 1.0, reference, (test, *others))]

    parameters = (
        KAPPA,
        *[RELAXATION_K] * has_relaxation,
        *_declare_distribution("", RELAXED_OMEGA),
        *(
            # As in HyPhy, the second dN/dS of the unclassified branches may exceed 1 too.
            replace(parameter, upper_bound=MAX_OMEGA) if parameter.name == f"omega2{suffix}" else parameter
            for suffix in other_suffixes
            for parameter in _declare_distribution(suffix)
        ),
    )
    return SiteMixture(parameters, build_classes, True, _derive_middle_proportions)


def _make_relax_null_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return the optimiser's initial points for RELAX's null, made from the M0 estimates in `context`.

    There is one for each of `BUSTED_STARTS`, with `omega1` to `omega3`, `p1` and `p3`, both with and without
    the suffix "_unclassified".
    """
    omega = context.parameter_values["omega"]
    return [
        _make_distribution(omega, *third_class) | _make_distribution(omega, *third_class, "_unclassified")
        for third_class in BUSTED_STARTS
    ]


def _make_relax_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return the optimiser's initial points for RELAX, each with all parameter values by name.

    The first is the null's estimates in `context`, with the exponent `relaxation_k` = 1 and `omega3` capped.
    One follows for each of `RELAX_STARTS`.
    """
    null_values = context.parameter_values
    starts: list[ParameterValues] = [
        {**null_values, "omega3": min(null_values["omega3"], MAX_START_OMEGA3), "relaxation_k": 1.0}
    ]
    for relaxation_k, omega3, p3 in RELAX_STARTS:
        distribution = _make_distribution(_compute_mean_omega(null_values), omega3, p3)
        # The branches with the more extreme ratios get this distribution.
        exponent = min(1 / relaxation_k, 1.0)
        distribution |= {name: distribution[name] ** exponent for name in ("omega2", "omega3")}
        # A first class near zero stays there on both kinds of branch.
        distribution["omega1"] **= 1 / min(relaxation_k, 1.0)
        starts.append({**null_values, **distribution, "relaxation_k": relaxation_k})
    return starts


def _diagnose_relax(values: ParameterValues) -> str:
    """Return a warning if RELAX's estimate `values["relaxation_k"]` is on a bound, or else no text."""
    if RELAXATION_K.lower_bound < values["relaxation_k"] < RELAXATION_K.upper_bound:
        return ""
    return "Under relax, relaxation_k is on a bound, so the data show its direction but not its size."


M0_GTR = replace(
    M0,
    name="m0_gtr",
    default_nucleotide_model="gtr",
    default_codon_frequencies="cf3x4",
    is_listed=False,
)
BUSTED_NULL = CodonModel(
    name="busted_null",
    declare_mixture=lambda options: _declare_busted(options, has_selection=False),
    default_nucleotide_model="gtr",
    default_rate_class_count=3,
    default_codon_frequencies="cf3x4",
    start_model_name=M0_GTR.name,
    make_starts=_make_busted_null_starts,
    sort_classes=_sort_purifying_classes,
    branch_partition="tested",
    min_taxon_count=3,
    has_flat_ridges=True,
    is_listed=False,
    citation=BUSTED_CITATION,
    seconds_per_megabyte=40.0,
)
BUSTED = replace(
    BUSTED_NULL,
    name="busted",
    declare_mixture=lambda options: _declare_busted(options, has_selection=True),
    start_model_name=BUSTED_NULL.name,
    make_starts=_make_busted_starts,
    null_model=NestedModel(
        BUSTED_NULL.name,
        lambda null_values, _: {**null_values, "omega3": 1.0},
        chi_squared_weights=(0.5, 0.0, 0.5),
        is_refitted=True,
    ),
    finding="episodes of dN/dS above one",
    is_listed=True,
    seconds_per_megabyte=60.0,
)
RELAX_NULL = CodonModel(
    name="relax_null",
    declare_mixture=lambda options: _declare_relax(options, has_relaxation=False),
    default_nucleotide_model="gtr",
    default_codon_frequencies="cf3x4",
    start_model_name=M0_GTR.name,
    make_starts=_make_relax_null_starts,
    sort_classes=_sort_purifying_classes,
    branch_partition="reference",
    min_taxon_count=3,
    has_flat_ridges=True,
    is_listed=False,
    citation=RELAX_CITATION,
    seconds_per_megabyte=20.0,
)
RELAX = replace(
    RELAX_NULL,
    name="relax",
    declare_mixture=lambda options: _declare_relax(options, has_relaxation=True),
    start_model_name=RELAX_NULL.name,
    make_starts=_make_relax_starts,
    null_model=NestedModel(
        RELAX_NULL.name, lambda null_values, _: {**null_values, "relaxation_k": 1.0}, is_refitted=True
    ),
    finding="relaxed or intensified selection on the foreground",
    diagnose_estimates=_diagnose_relax,
    is_listed=True,
    seconds_per_megabyte=35.0,
)
