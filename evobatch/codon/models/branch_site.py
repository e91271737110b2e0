"""codeml's branch-site models A and B, in which some sites have their own dN/dS on the foreground."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evobatch.codon.models.declaration import (
    CodonModel,
    InitializationContext,
    ModelOptions,
    NestedModel,
    SiteReportSpec,
)
from evobatch.codon.models.mixture import (
    KAPPA,
    MAX_PROPORTION,
    OMEGA,
    OMEGA2,
    PURIFYING_OMEGA,
    ModelParameter,
    ParameterValues,
    SiteClass,
    SiteMixture,
)
from evobatch.codon.models.priors import POSITIVE_OMEGA_GRID, UNIT_INTERVAL_GRID, GridPrior, make_simplex_grid
from evobatch.codon.models.site import M3_TWO_CLASSES, derive_middle_proportion, diagnose_unbounded_ratio

CITATION = (
    "Zhang J, Nielsen R, Yang Z (2005). Evaluation of an improved branch-site likelihood method for "
    "detecting positive selection at the molecular level. Molecular Biology and Evolution 22:2472-2479."
)
PROPORTION_PARAMETERS = (
    ModelParameter("p2", "proportion", 0.0, MAX_PROPORTION),
    ModelParameter("p0", "proportion", 0.0, 1.0, preceding_proportions=("p2",)),
)
FOREGROUND_CLASS_NAMES = ("2a", "2b")
# Model B's foreground ratio may lie on either side of one, so its prior is uniform in the logarithm.
MODEL_B_OMEGAS = np.geomspace(0.01, 100.0, 21)


def _build_mixture(*omega_parameters: ModelParameter) -> SiteMixture:
    """Return the four-class branch-site mixture; a dN/dS that is not in `omega_parameters` is fixed at 1.

    `omega_parameters` declares some of `omega0` and `omega1`, the dN/dS of classes 0 and 1, and `omega2`,
    which classes 2a and 2b have instead on the foreground branches.
    """

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the site classes 0, 1, 2a and 2b at the parameter `values`.

        `values` holds the proportions `p0` (class 0) and `p2` (2a and 2b together), and the dN/dS `omega0`,
        `omega1` and `omega2` (on the foreground); a missing dN/dS is 1.
        """
        omega0, omega1, omega2 = (values.get(f"omega{index}", 1.0) for index in range(3))
        p0, p2 = values["p0"], values["p2"]
        class0_fraction = p0 / (1 - p2)
        return [
            SiteClass("0", p0, omega0),
            SiteClass("1", derive_middle_proportion(values)["p1"], omega1),
            SiteClass("2a", p2 * class0_fraction, omega0, (omega2,)),
            SiteClass("2b", p2 * (1 - class0_fraction), omega1, (omega2,)),
        ]

    parameters = (KAPPA, *omega_parameters, *PROPORTION_PARAMETERS)
    return SiteMixture(parameters, build_classes, True, derive_middle_proportion)


def _build_model_b_mixture(options: ModelOptions) -> SiteMixture:
    """Return model B's mixture, with omega2 ≥ omega1 if `options.faster_foreground` is set."""
    return _build_mixture(
        replace(OMEGA, name="omega0"),
        replace(OMEGA2, name="omega1", offset_parameter="omega0"),
        OMEGA2 if options.faster_foreground else replace(OMEGA, name="omega2"),
    )


def _replace_foreground(values: ParameterValues, omega2: float, p2: float) -> ParameterValues:
    """Return `values` with the same background, and a proportion `p2` of sites at foreground `omega2`.

    `values` holds a branch-site model's parameters. `p0` is rescaled to keep the ratio of p0 to p1.
    """
    return {**values, "omega2": omega2, "p2": p2, "p0": values["p0"] * (1 - p2) / (1 - values["p2"])}


def _make_model_a_null_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return the optimiser's initial values for model A's null, made from the M0 estimates in `context`.

    The list has one entry: `kappa`, the dN/dS `omega0` and proportion `p0` of the purifying class, and the
    proportion `p2` of sites that are neutral on the foreground.
    """
    kappa, omega = context.parameter_values["kappa"], context.parameter_values["omega"]
    p0 = 0.9 * np.clip(1 - 0.7 * omega, 0.3, 0.95)
    return [{"kappa": kappa, "omega0": min(0.7 * omega, 0.3), "p2": 0.1, "p0": p0}]


def _make_model_a_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return two initial points for branch-site model A, made from its null's estimates in `context`.

    Each holds all parameter values by name. The foreground dN/dS `omega2` is 3 in the first and 30 in the
    second.
    """
    null_values = context.parameter_values
    return [
        _replace_foreground(null_values, 3.0, np.clip(null_values["p2"], 0.05, 0.5)),
        _replace_foreground(null_values, 30.0, 0.01),
    ]


def _embed_m3_in_model_b(m3_values: ParameterValues, _: ModelOptions) -> ParameterValues:
    """Return the values of model B that have the same likelihood as the two-class `m3_values`.

    `m3_values` holds `kappa`, `omega1`, `omega2` and `p1`. The result has `kappa`, `omega0` to `omega2`,
    `p0`, and `p2` = 0: no site changes its dN/dS on the foreground. The model options are unused.
    """
    omegas = {"omega0": m3_values["omega1"], "omega1": m3_values["omega2"], "omega2": m3_values["omega2"]}
    return {"kappa": m3_values["kappa"], **omegas, "p0": m3_values["p1"], "p2": 0.0}


def _make_model_b_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return the optimiser's initial points for branch-site model B, from the M3 estimates in `context`.

    Each has `kappa`, the dN/dS `omega0` to `omega2`, and the proportions `p0` and `p2`. Two have a faster
    foreground. A third has a slower one, unless the option `faster_foreground` is set.
    """
    null_values = _embed_m3_in_model_b(context.parameter_values, context.model_options)
    faster_starts = [
        _replace_foreground(null_values, max(2 * null_values["omega1"], 1.0), 0.05),
        _replace_foreground(null_values, 30.0, 0.01),
    ]
    slower_start = _replace_foreground(null_values, null_values["omega0"] / 2, 0.3)
    return faster_starts if context.model_options.faster_foreground else [*faster_starts, slower_start]


def _diagnose_model_b(values: ParameterValues) -> str:
    """Return a warning if model B's estimates `values` have a slower foreground, or else an empty string.

    `values` is keyed by parameter name. The foreground is slower if its dN/dS `omega2` is below `omega1`.
    """
    if values["omega2"] >= values["omega1"]:
        return ""
    return (
        "The best fit of branch_site_b has a slower foreground (omega2 < omega1). "
        "To test for a faster one alone, set `faster_foreground=true`."
    )


def _build_grid_prior(
    omega0_grid: Sequence[float], omega1: float, omega2_grid: Sequence[float], simplex_divisions: int
) -> GridPrior:
    """Return a uniform prior on `omega0_grid` × `omega2_grid` × `simplex_divisions`² pairs of proportions.

    The grids list dN/dS values of class 0 and of the foreground. `omega1` is the fixed dN/dS of class 1.
    """
    foreground_choices = [(), *((omega,) for omega in omega2_grid)]
    classes = [
        SiteClass("", 0.0, background, foreground)
        for background in (*omega0_grid, omega1)
        for foreground in foreground_choices
    ]
    p0, p1 = make_simplex_grid(simplex_divisions)
    weights = np.column_stack([p0, p1, *(proportion * (1 - p0 - p1) / (p0 + p1) for proportion in (p0, p1))])
    *omega0_indices, omega1_index = range(0, len(classes), len(foreground_choices))
    offsets = range(1, len(foreground_choices))
    class_indices = [
        (omega0_index, omega1_index, omega0_index + offset, omega1_index + offset)
        for omega0_index in omega0_indices
        for offset in offsets
    ]
    return GridPrior(classes, np.array(class_indices), weights)


def _build_model_a_prior(_: ParameterValues, __: ModelOptions) -> GridPrior:
    """Return codeml's grid for model A, which depends on neither argument.

    The grid is the Bayes empirical Bayes prior over `omega0`, `omega2` and the class proportions.
    """
    return _build_grid_prior(UNIT_INTERVAL_GRID.tolist(), 1.0, POSITIVE_OMEGA_GRID.tolist(), 10)


def _build_model_b_prior(values: ParameterValues, _: ModelOptions) -> GridPrior:
    """Return model B's grid, with the two background ratios fixed at their estimates in `values`.

    The model options are unused.

    The grid is the Bayes empirical Bayes prior over the foreground dN/dS and the class proportions.
    """
    return _build_grid_prior([values["omega0"]], values["omega1"], MODEL_B_OMEGAS.tolist(), 30)


BRANCH_SITE_A_NULL = CodonModel(
    name="branch_site_a_null",
    declare_mixture=lambda _: _build_mixture(PURIFYING_OMEGA),
    make_starts=_make_model_a_null_starts,
    other_nested_models=(NestedModel("m1a", lambda m1a, _: {**m1a, "p2": 0.0}),),
    branch_partition="foreground",
    citation=CITATION,
)
BRANCH_SITE_A = CodonModel(
    name="branch_site_a",
    declare_mixture=lambda _: _build_mixture(PURIFYING_OMEGA, replace(OMEGA, name="omega2", lower_bound=1.0)),
    start_model_name="branch_site_a_null",
    make_starts=_make_model_a_starts,
    null_model=NestedModel(
        "branch_site_a_null", lambda null_values, _: {**null_values, "omega2": 1.0}, is_conservative=True
    ),
    branch_partition="foreground",
    list_site_reports=lambda _: (
        SiteReportSpec("branch_site_a", FOREGROUND_CLASS_NAMES, "branch_site_a", _build_model_a_prior),
        SiteReportSpec("branch_site_a_naive", FOREGROUND_CLASS_NAMES),
    ),
    finding="sites with dN/dS above one on the foreground",
    diagnose_estimates=diagnose_unbounded_ratio,
    citation=CITATION,
)
BRANCH_SITE_B = CodonModel(
    name="branch_site_b",
    declare_mixture=_build_model_b_mixture,
    start_model_name=M3_TWO_CLASSES.name,
    make_starts=_make_model_b_starts,
    null_model=NestedModel(M3_TWO_CLASSES.name, _embed_m3_in_model_b),
    branch_partition="foreground",
    list_site_reports=lambda _: (
        SiteReportSpec("branch_site_b", FOREGROUND_CLASS_NAMES, "branch_site_b", _build_model_b_prior),
        SiteReportSpec("branch_site_b_naive", FOREGROUND_CLASS_NAMES),
    ),
    finding="sites with their own dN/dS on the foreground",
    diagnose_estimates=_diagnose_model_b,
    citation=CITATION,
)
