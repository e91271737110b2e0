"""Clade models C and D, in which one class of sites has its own dN/dS for each label."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np

from evobatch.codon.models.branch import make_omega_names
from evobatch.codon.models.declaration import (
    CodonModel,
    InitializationContext,
    ModelOptions,
    NestedModel,
    SiteReportSpec,
)
from evobatch.codon.models.mixture import (
    KAPPA,
    OMEGA,
    OMEGA2,
    PURIFYING_OMEGA,
    ModelParameter,
    ParameterValues,
    SiteClass,
    SiteMixture,
)
from evobatch.codon.models.priors import (
    UNIT_INTERVAL_GRID,
    GridPrior,
    build_prior,
    build_three_class_prior,
    extend_grid,
)
from evobatch.codon.models.site import M3_THREE_CLASSES, THREE_CLASS_PROPORTIONS, derive_middle_proportion
from evobatch.numerics.arrays import Float64Array

CITATION = (
    "Bielawski JP, Yang Z (2004). A maximum likelihood method for detecting functional divergence at "
    "individual codon sites, with application to gene family evolution. Journal of Molecular Evolution "
    "59:121-132."
)
FINDING = "sites whose dN/dS differs between the labelled clades"
# The grid of Bayes empirical Bayes grows tenfold with each branch class.
MAX_GRID_BRANCH_CLASSES = 3
OMEGA1_GRID = 0.01 + 1.49 * UNIT_INTERVAL_GRID  # codeml's, for model D
# A small divergent class is tried with each pair of these ratios.
LOW_OMEGA, MEDIUM_OMEGA, HIGH_OMEGA, EXTREME_OMEGA = 0.002, 0.3, 3.0, 50.0


def _build_mixture(options: ModelOptions, *shared_omegas: ModelParameter) -> SiteMixture:
    """Return the clade mixture for `options.branch_classes`; `omega1` is 1 unless in `shared_omegas`.

    `shared_omegas` declares the dN/dS parameters that are equal on all branches: `omega0`, and in model D
    `omega1`.
    """
    names = make_omega_names("omega2", options)

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the two shared site classes and the divergent one at the parameter `values`.

        `values` holds the proportions `p0` and `p2`, the dN/dS `omega0` and `omega1` (1 if missing), and the
        divergent class's `omega2_{class}` for each branch class.
        """
        background, *labelled = (values[name] for name in names)
        return [
            SiteClass("0", values["p0"], values["omega0"]),
            SiteClass("1", derive_middle_proportion(values)["p1"], values.get("omega1", 1.0)),
            SiteClass("2", values["p2"], background, tuple(labelled)),
        ]

    divergent_omegas = [replace(OMEGA, name=name) for name in names]
    return SiteMixture(
        (KAPPA, *shared_omegas, *divergent_omegas, *THREE_CLASS_PROPORTIONS),
        build_classes,
        True,
        derive_middle_proportion,
    )


def _permute_null_classes(
    null_values: ParameterValues, options: ModelOptions, order: tuple[int, ...]
) -> ParameterValues:
    """Return clade-model values with the classes of `null_values` in `order`; the last may diverge.

    `null_values` holds the estimates of M2a_rel or of the three-class M3. `order` gives the 0-based indices
    of the null's classes that become classes 0, 1 and 2. The result has `kappa`, the proportions `p0` and
    `p2`, the dN/dS `omega0` and `omega1`, and an equal `omega2_{class}` for each of `options.branch_classes`.
    """
    if "omega3" in null_values:
        omegas, proportions = (
            [null_values[f"omega{n}"] for n in (1, 2, 3)],
            [null_values["p1"], null_values["p2"]],
        )
    else:
        omegas, proportions = (
            [null_values["omega0"], 1.0, null_values["omega2"]],
            [null_values["p0"], derive_middle_proportion(null_values)["p1"]],
        )
    proportions.append(1 - sum(proportions))
    first, second, divergent = order
    return {
        **{"kappa": null_values["kappa"], "omega0": omegas[first], "omega1": omegas[second]},
        **{"p0": proportions[first], "p2": proportions[divergent]},
        **dict.fromkeys(make_omega_names("omega2", options), omegas[divergent]),
    }


def _embed_null(null_values: ParameterValues, options: ModelOptions) -> ParameterValues:
    """Return the clade-model values that have the same likelihood as `null_values`.

    `null_values` holds the estimates of M2a_rel or of the three-class M3. The result has `kappa`, `omega0`,
    `omega1`, `p0`, `p2`, and for each of `options.branch_classes` an `omega2_{class}` equal to the dN/dS of
    the null's last class.
    """
    return _permute_null_classes(null_values, options, (0, 1, 2))


def _make_trials(context: InitializationContext, orders: list[tuple[int, ...]]) -> list[ParameterValues]:
    """Return trial values: the null's classes in each of `orders`, then with a new, small divergent class.

    A trial is a candidate initial point for the optimiser, by parameter name. `context` holds the null's
    estimates and the model options. Each order gives the 0-based indices of the null's classes that become
    classes 0, 1 and the divergent class 2.
    """
    names = make_omega_names("omega2", context.model_options)
    trials: list[ParameterValues] = []
    for order in orders:
        values = _permute_null_classes(context.parameter_values, context.model_options, order)
        p2 = min(max(values["p2"], 0.05), 0.9)
        class0_fraction = min(max(values["p0"] / max(1 - values["p2"], 1e-9), 0.05), 0.98)
        trials.append({**values, "p2": p2, "p0": class0_fraction * (1 - p2)})
    permuted_trials = list(trials)
    omega_pairs = [
        *permutations((LOW_OMEGA, MEDIUM_OMEGA, HIGH_OMEGA), 2),
        (LOW_OMEGA, EXTREME_OMEGA),
        (MEDIUM_OMEGA, EXTREME_OMEGA),
        (EXTREME_OMEGA, MEDIUM_OMEGA),
    ]
    for values, (background, labelled) in product(permuted_trials[:2], omega_pairs):
        p2 = 0.1 if max(background, labelled) < 1 else 0.01
        omegas = {**dict.fromkeys(names, labelled), names[0]: background}
        trials.append({**values, **omegas, "p2": p2, "p0": values["p0"] * (1 - p2) / (1 - values["p2"])})
    return trials


def _build_prior(values: ParameterValues, options: ModelOptions) -> GridPrior:
    """Return codeml's grid, extended where the estimates `values` exceed codeml's bounds on a dN/dS.

    This is the Bayes empirical Bayes prior, with one divergent dN/dS for each of `options.branch_classes`.
    """
    omega0_grid = extend_grid(UNIT_INTERVAL_GRID, values["omega0"])
    omega1_grid = extend_grid(OMEGA1_GRID, values["omega1"]) if "omega1" in values else np.ones(1)

    def build_on_grid(omega2_grid: Float64Array) -> GridPrior:
        """Return the prior in which each branch class takes its divergent dN/dS from `omega2_grid`.

        `omega2_grid` lists the candidate dN/dS values, with shape (point,).
        """
        divergent = list(product(omega2_grid.tolist(), repeat=len(options.branch_classes)))
        return build_three_class_prior(
            omega0_grid[:, None].tolist(), omega1_grid[:, None].tolist(), divergent
        )

    return build_prior(
        build_on_grid,
        3 * UNIT_INTERVAL_GRID,
        max(values[name] for name in make_omega_names("omega2", options)),
    )


def _list_site_reports(model_name: str, options: ModelOptions) -> list[SiteReportSpec]:
    """Return the site reports of the clade model `model_name`: Bayes empirical Bayes, then naive.

    The first is omitted if `options.branch_classes` has more than `MAX_GRID_BRANCH_CLASSES` entries.
    """
    title = f"Divergent (model {model_name[-1].upper()})"
    has_grid = len(options.branch_classes) <= MAX_GRID_BRANCH_CLASSES
    return [
        *[SiteReportSpec(model_name, ("2",), title, _build_prior)] * has_grid,
        SiteReportSpec(f"{model_name}_naive", ("2",)),
    ]


def _embed_model_c_in_model_d(model_c_values: ParameterValues, _: ModelOptions) -> ParameterValues:
    """Return the values of model D that have the same likelihood as `model_c_values`.

    They are clade model C's estimates by name, with `omega1` = 1 added. The model options are unused.
    """
    return {**model_c_values, "omega1": 1.0}


CLADE_C = CodonModel(
    name="clade_c",
    declare_mixture=lambda options: _build_mixture(options, PURIFYING_OMEGA),
    start_model_name="m2a_rel",
    make_trials=lambda context: _make_trials(context, [(0, 1, 2), (2, 1, 0)]),
    null_model=NestedModel("m2a_rel", _embed_null),
    branch_partition="labels",
    list_site_reports=lambda options: _list_site_reports("clade_c", options),
    finding=FINDING,
    citation=CITATION,
    seconds_per_megabyte=25.0,
)
CLADE_D = CodonModel(
    name="clade_d",
    declare_mixture=lambda options: _build_mixture(
        options, replace(OMEGA, name="omega0"), replace(OMEGA2, name="omega1", offset_parameter="omega0")
    ),
    start_model_name=M3_THREE_CLASSES.name,
    make_trials=lambda context: _make_trials(context, [(0, 1, 2), (0, 2, 1), (1, 2, 0)]),
    null_model=NestedModel(M3_THREE_CLASSES.name, _embed_null),
    other_nested_models=(NestedModel("clade_c", _embed_model_c_in_model_d),),
    branch_partition="labels",
    list_site_reports=lambda options: _list_site_reports("clade_d", options),
    finding=FINDING,
    citation=CITATION,
    seconds_per_megabyte=30.0,
)
