"""Site models: all branches have the same process, and sites fall into a few classes of dN/dS."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from evobatch.codon.models.declaration import (
    CodonModel,
    InitializationContext,
    ModelOptions,
    NestedModel,
    SiteReportSpec,
)
from evobatch.codon.models.mixture import (
    DELTA,
    KAPPA,
    OMEGA,
    OMEGA1,
    OMEGA2,
    P1,
    PURIFYING_OMEGA,
    ModelParameter,
    ParameterValues,
    SiteClass,
    SiteMixture,
)
from evobatch.codon.models.priors import (
    POSITIVE_OMEGA_GRID,
    UNIT_INTERVAL_GRID,
    GridPrior,
    build_prior,
    build_three_class_prior,
)
from evobatch.codon.processes import CovarionProcess

ONE_RATIO_CITATION = (
    "Goldman N, Yang Z (1994). A codon-based model of nucleotide substitution for protein-coding DNA "
    "sequences. Molecular Biology and Evolution 11:725-736."
)
SITE_MODEL_CITATION = (
    "Yang Z, Wong WSW, Nielsen R (2005). Bayes empirical Bayes inference of amino acid sites under "
    "positive selection. Molecular Biology and Evolution 22:1107-1118."
)
POSITIVE_SELECTION_FINDING = "sites with dN/dS above one"
# The (dN/dS, proportion) pairs at which a positively selected class is tried.
POSITIVE_CLASS_TRIALS = ((1.5, 0.1), (4.0, 0.03), (15.0, 0.005), (100.0, 0.002))
THREE_CLASS_PROPORTIONS = (
    ModelParameter("p2", "proportion", 0.0, 1.0),
    ModelParameter("p0", "proportion", 0.0, 1.0, preceding_proportions=("p2",)),
)


def diagnose_unbounded_ratio(values: ParameterValues) -> str:
    """Return a warning if the selected class has the largest possible dN/dS in `values`, or else no text.

    `values` holds estimates by parameter name, where that dN/dS is `omega2` or `omega_s`.
    """
    if max(values.get("omega2", 0.0), values.get("omega_s", 0.0)) < OMEGA.upper_bound:
        return ""
    return (
        f"The dN/dS of the selected sites is on its bound of {OMEGA.upper_bound:g}. "
        "That often comes from a few codons, so look at them in the alignment."
    )


def make_naive_report(model_name: str) -> SiteReportSpec:
    """Return the naive empirical Bayes report of sites with dN/dS above one, for `model_name`."""
    return SiteReportSpec(f"{model_name}_naive", ())


def build_two_rate_classes(values: ParameterValues, weight: float = 1.0) -> list[SiteClass]:
    """Return two site classes, with the dN/dS `values["omega1"]` and `values["omega2"]`.

    `weight` is their total proportion of sites, of which the first has the fraction `values["p1"]`.
    """
    return [
        SiteClass("omega1", weight * values["p1"], values["omega1"]),
        SiteClass("omega2", weight * (1 - values["p1"]), values["omega2"]),
    ]


def build_covarion_classes(values: ParameterValues, weight: float = 1.0) -> list[SiteClass]:
    """Return one site class, with the proportion `weight` of sites, whose dN/dS switches over time.

    `values` holds the two ratios `omega1` and `omega2`, the fraction `p1` of time at the first, and the
    switching rate `delta`.
    """
    process = CovarionProcess(values["omega1"], values["omega2"], values["p1"], values["delta"])
    return [SiteClass("cl", weight, process)]


def derive_middle_proportion(values: ParameterValues) -> ParameterValues:
    """Return `{"p1": 1 - p2 - p0}`, given the proportions `p0` and `p2` of the other classes in `values`."""
    # p0 is a fraction of 1 - p2, so in this order rounding cannot make the result negative.
    return {"p1": 1 - values["p2"] - values["p0"]}


def compute_capped_mean_omega(values: ParameterValues) -> float:
    """Return the mean dN/dS of the M1a or M2a `values`, with the class above one counted as neutral.

    `values` must hold the dN/dS `omega0` and the proportion `p0` of the purifying class.
    """
    return 1 - values["p0"] * (1 - values["omega0"])


def _build_m3_mixture(class_count: int) -> SiteMixture:
    """Return M3's mixture of `class_count` classes, in ascending order of dN/dS."""
    class_numbers = range(1, class_count + 1)
    omega_parameters = [
        replace(OMEGA2, name=f"omega{number}", offset_parameter=f"omega{number - 1}")
        for number in class_numbers[1:]
    ]
    names = tuple(f"p{number}" for number in class_numbers[:-1])
    template = P1 if class_count == 2 else replace(P1, lower_bound=0.0, upper_bound=1.0)
    proportions = [
        replace(template, name=name, preceding_proportions=names[:index]) for index, name in enumerate(names)
    ]

    def derive_last_proportion(values: ParameterValues) -> ParameterValues:
        """Return `{"pN": 1 - p1 - p2 - ...}` for the last class N, from the other proportions in `values`."""
        return {f"p{class_count}": 1 - sum(values[name] for name in names)}

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the site classes in order, from each dN/dS `omegaN` and proportion `pN` in `values`."""
        values = {**values, **derive_last_proportion(values)}
        return [
            SiteClass(f"omega{number}", values[f"p{number}"], values[f"omega{number}"])
            for number in class_numbers
        ]

    return SiteMixture(
        (KAPPA, OMEGA1, *omega_parameters, *proportions),
        build_classes,
        derive_parameters=derive_last_proportion if class_count > 2 else lambda _: {},
    )


def make_m3_values(classes: list[tuple[float, float]], class_count: int) -> ParameterValues:
    """Return M3's parameter values for `classes`, which are pairs of dN/dS and proportion.

    The first class is split equally until there are `class_count`. The keys are `omega1`, `p1`, `omega2` and
    so on, in ascending order of dN/dS; there is no `kappa`.
    """
    (omega, proportion), *other_classes = classes
    split_count = class_count - len(other_classes)
    ordered = enumerate(sorted([*[(omega, proportion / split_count)] * split_count, *other_classes]), 1)
    return {
        f"{name}{number}": value
        for number, pair in ordered
        for name, value in zip(("omega", "p"), pair, strict=True)
    }


def _make_m3_trials(mean_omega: float, class_count: int) -> list[ParameterValues]:
    """Return M3 trials of `class_count` ratios on a geometric grid, weighted towards `mean_omega`.

    A trial is a candidate initial point for the optimiser, with the dN/dS `omegaN` and proportion `pN` of
    each class N from 1. `mean_omega` is M0's estimate.
    """
    omega_grid = mean_omega * np.geomspace(0.02, 200.0, max(7, class_count + 2))
    weights = 1 / (1 + (omega_grid / mean_omega) ** 1.3 + 0.05 * mean_omega / omega_grid)
    return [
        make_m3_values(
            [
                (omega_grid[index], weights[index] / weights[list(grid_indices)].sum())
                for index in grid_indices
            ],
            class_count,
        )
        for grid_indices in combinations(range(len(omega_grid)), class_count)
        if omega_grid[grid_indices[0]] < 1.01 * mean_omega < 5 * omega_grid[grid_indices[-1]]
    ]


def _make_m3_model(name: str, get_class_count: Callable[[ModelOptions], int]) -> CodonModel:
    """Return an M3 model called `name`, whose number of classes `get_class_count` reads from the options."""

    def make_starts(context: InitializationContext) -> list[ParameterValues]:
        """Return one initial point for the optimiser, with classes spread around the M0 dN/dS in `context`.

        It has `kappa`, and the dN/dS `omegaN` and proportion `pN` of each class N from 1.
        """
        omega = context.parameter_values["omega"]
        class_values = make_m3_values([(0.25 * omega, 0.65), (2.5 * omega, 0.35)], 2)
        if get_class_count(context.model_options) > 2:
            omegas = omega * np.geomspace(0.1, 4.0, get_class_count(context.model_options))
            class_values = make_m3_values(
                list(zip(omegas, omegas**-0.4 / sum(omegas**-0.4), strict=True)), len(omegas)
            )
        return [{"kappa": context.parameter_values["kappa"], **class_values}]

    return CodonModel(
        name=name,
        declare_mixture=lambda options: _build_m3_mixture(get_class_count(options)),
        make_starts=make_starts,
        make_trials=lambda context: _make_m3_trials(
            context.parameter_values["omega"], get_class_count(context.model_options)
        ),
        get_equivalent_name=lambda options: (
            "m3" if get_class_count(options) == options.site_classes else name
        ),
        null_model=NestedModel(
            "m0",
            lambda m0, options: {**m0, **make_m3_values([(m0["omega"], 1.0)], get_class_count(options))},
            is_auto_included=False,
        ),
        other_nested_models=(
            NestedModel(
                "m1a",
                lambda values, options: {
                    **values,
                    **make_m3_values(_list_neutral_model_classes(values), get_class_count(options)),
                },
            ),
            *(
                NestedModel(
                    null_name,
                    lambda values, options: {
                        **values,
                        **make_m3_values(_list_neutral_model_classes(values), get_class_count(options)),
                    },
                    is_nested=lambda options: get_class_count(options) > 2,
                )
                for null_name in ("m2a", "m2a_rel")
            ),
        ),
        list_site_reports=lambda _: [make_naive_report(name)],
        finding="sites that differ in dN/dS",
        seconds_per_megabyte=10.0,
    )


def _list_neutral_model_classes(values: ParameterValues) -> list[tuple[float, float]]:
    """Return the (dN/dS, proportion) pairs of the M1a or M2a `values`.

    The order is the purifying class (`omega0`, `p0`), the neutral class, and then (`omega2`, `p2`) if
    `values` has `p2`.
    """
    third_class = [(values["omega2"], values["p2"])] if "p2" in values else []
    return [
        (values["omega0"], values["p0"]),
        (1.0, derive_middle_proportion({"p2": 0.0, **values})["p1"]),
        *third_class,
    ]


def _build_neutral_mixture(*parameters: ModelParameter) -> SiteMixture:
    """Return a mixture with a purifying and a neutral class, and the further `parameters` of M1a or M2a.

    If `parameters` include `omega2` and `p2`, there is a third class.
    """

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the purifying, the neutral and any third site class.

        `values` holds the first's dN/dS `omega0` and proportion `p0`, and any third's `omega2` and `p2`.
        """
        return [
            SiteClass(str(index), proportion, omega)
            for index, (omega, proportion) in enumerate(_list_neutral_model_classes(values))
        ]

    return SiteMixture(
        (KAPPA, PURIFYING_OMEGA, *parameters),
        build_classes,
        derive_parameters=lambda values: derive_middle_proportion({"p2": 0.0, **values}),
    )


def _make_m1a_trials(context: InitializationContext) -> list[ParameterValues]:
    """Return trial values of M1a that have the mean dN/dS of the M0 estimates in `context`, up to 0.9.

    A trial is a candidate initial point for the optimiser. Each of the three has `kappa`, and the dN/dS
    `omega0` and proportion `p0` of the purifying class.
    """
    omega = min(context.parameter_values["omega"], 0.9)
    return [
        {
            "kappa": context.parameter_values["kappa"],
            "omega0": factor * omega,
            "p0": (1 - omega) / (1 - factor * omega),
        }
        for factor in (0.5, 0.02, 0.95)
    ]


def _make_m2a_trials(context: InitializationContext) -> list[ParameterValues]:
    """Return trial values of M2a: the M1a estimates in `context`, with each of `POSITIVE_CLASS_TRIALS`.

    A trial is a candidate initial point for the optimiser, by parameter name. Each third class (dN/dS
    `omega2`, proportion `p2`) is tried twice: with M1a's purifying class, and with one at the mean dN/dS.
    """
    null_values = context.parameter_values
    return [
        {**null_values, "omega2": omega, "p2": proportion, "p0": p0 * (1 - proportion), "omega0": omega0}
        for omega, proportion in POSITIVE_CLASS_TRIALS
        for omega0, p0 in (
            (null_values["omega0"], null_values["p0"]),
            (min(compute_capped_mean_omega(null_values), 0.9), 0.95),
        )
    ]


def _make_m2a_rel_trials(context: InitializationContext) -> list[ParameterValues]:
    """Return the M2a trials for `context`, and further trials with the purifying class split in two.

    `context` holds M1a's estimates. A trial is a candidate initial point for the optimiser, with at least the
    dN/dS `omega0` and `omega2` and the proportions `p0` and `p2` of the two classes that are not neutral.
    """
    omega0, p0 = (
        max(context.parameter_values["omega0"], 0.1 * compute_capped_mean_omega(context.parameter_values)),
        context.parameter_values["p0"],
    )
    purifying_proportion = 1 - (1 - p0) / 2
    splits = [(0.02, 1.5, 0.6), (0.3, 3.0, 0.25), (0.7, 8.0, 0.05)]
    return _make_m2a_trials(context) + [
        {
            "omega0": low_factor * omega0,
            "omega2": min(high_factor * omega0, 0.7),
            "p2": purifying_proportion * fraction,
            "p0": purifying_proportion * (1 - fraction),
        }
        for low_factor, high_factor, fraction in splits
    ]


def _embed_m0_in_m2a(m0_values: ParameterValues, _: ModelOptions) -> ParameterValues:
    """Return the values of M2a that have the same likelihood as `m0_values`.

    The result is M0's estimates with `omega0`, `omega2`, `p0` and `p2` added. All sites are in class 2 if
    M0's `omega` exceeds 1, and otherwise in class 0. The model options are unused.
    """
    p2 = float(m0_values["omega"] > 1)
    return {
        **m0_values,
        "omega0": min(m0_values["omega"], 1.0),
        "omega2": max(m0_values["omega"], 1.0),
        "p0": 1 - p2,
        "p2": p2,
    }


def _build_m2a_prior(values: ParameterValues, _: ModelOptions) -> GridPrior:
    """Return codeml's grid for M2a, extended if necessary to cover `omega2` of the estimates `values`.

    The model options are unused.

    The grid is the Bayes empirical Bayes prior over `omega0`, `omega2` and the class proportions.
    """
    return build_prior(
        lambda grid: build_three_class_prior(
            UNIT_INTERVAL_GRID[:, None].tolist(), [[1.0]], grid[:, None].tolist()
        ),
        POSITIVE_OMEGA_GRID,
        values["omega2"],
    )


M0 = CodonModel(
    name="m0",
    declare_mixture=lambda _: SiteMixture(
        (KAPPA, OMEGA), lambda values: [SiteClass("omega", 1.0, values["omega"])]
    ),
    search_strategy="parsimony",
    make_starts=lambda context: [context.parameter_values],
    seconds_per_megabyte=3.0,
    citation=ONE_RATIO_CITATION,
)
M1A = CodonModel(
    name="m1a",
    declare_mixture=lambda _: _build_neutral_mixture(
        replace(THREE_CLASS_PROPORTIONS[1], preceding_proportions=())
    ),
    make_starts=lambda context: _make_m1a_trials(context)[:1],
    make_trials=_make_m1a_trials,
    other_nested_models=(NestedModel("m0", lambda m0, _: {**m0, "omega0": m0["omega"], "p0": 1.0}),),
    list_site_reports=lambda _: [make_naive_report("m1a")],
    citation=SITE_MODEL_CITATION,
    seconds_per_megabyte=10.0,
)
M2A = CodonModel(
    name="m2a",
    declare_mixture=lambda _: _build_neutral_mixture(
        replace(OMEGA, name="omega2", lower_bound=1.0), *THREE_CLASS_PROPORTIONS
    ),
    start_model_name="m1a",
    make_trials=_make_m2a_trials,
    null_model=NestedModel("m1a", lambda m1a, _: {**m1a, "omega2": 1.0, "p2": 0.0}, is_conservative=True),
    other_nested_models=(NestedModel("m0", _embed_m0_in_m2a),),
    list_site_reports=lambda _: [
        SiteReportSpec("m2a", ("2",), "Positively selected (M2a)", _build_m2a_prior),
        make_naive_report("m2a"),
    ],
    finding=POSITIVE_SELECTION_FINDING,
    diagnose_estimates=diagnose_unbounded_ratio,
    citation=SITE_MODEL_CITATION,
    seconds_per_megabyte=10.0,
)
M2A_REL = CodonModel(
    name="m2a_rel",
    declare_mixture=lambda _: _build_neutral_mixture(replace(OMEGA, name="omega2"), *THREE_CLASS_PROPORTIONS),
    start_model_name="m1a",
    make_trials=_make_m2a_rel_trials,
    other_nested_models=(
        NestedModel("m1a", lambda m1a, _: {**m1a, "omega2": 1.0, "p2": 0.0}),
        NestedModel("m2a", lambda m2a, _: m2a),
    ),
    list_site_reports=lambda _: [make_naive_report("m2a_rel")],
    seconds_per_megabyte=10.0,
)
M3 = _make_m3_model("m3", lambda options: options.site_classes)
# The nulls of models that need M3 with exactly this many classes, regardless of `site_classes`.
M3_TWO_CLASSES = replace(_make_m3_model("m3_two_classes", lambda _: 2), is_listed=False)
M3_THREE_CLASSES = replace(_make_m3_model("m3_three_classes", lambda _: 3), is_listed=False)
CLM3 = CodonModel(
    name="clm3",
    declare_mixture=lambda _: SiteMixture((KAPPA, OMEGA1, OMEGA2, P1, DELTA), build_covarion_classes),
    start_model_name=M3_TWO_CLASSES.name,
    make_starts=lambda context: [{**context.parameter_values, "delta": 0.1}],
    null_model=NestedModel(M3_TWO_CLASSES.name, lambda m3, _: {**m3, "delta": 0.0}, is_auto_included=False),
    finding="sites that switch between rates",
    seconds_per_megabyte=10.0,
)
