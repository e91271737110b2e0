"""codeml's M7, M8a and M8, in which dN/dS follows a beta distribution over the sites."""

from dataclasses import replace
from itertools import product
from typing import Any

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
    OMEGA,
    ModelParameter,
    ParameterValues,
    SiteClass,
    SiteMixture,
)
from evobatch.codon.models.priors import POSITIVE_OMEGA_GRID, UNIT_INTERVAL_GRID, GridPrior, build_prior
from evobatch.codon.models.site import (
    POSITIVE_CLASS_TRIALS,
    POSITIVE_SELECTION_FINDING,
    SITE_MODEL_CITATION,
    compute_capped_mean_omega,
    diagnose_unbounded_ratio,
    make_naive_report,
)

SHAPE_PARAMETERS = (
    ModelParameter("beta_p", "ratio", 0.005, 99.0),
    ModelParameter("beta_q", "ratio", 0.005, 99.0),
)
P0 = ModelParameter("p0", "proportion", 0.0, 1.0)
SHAPE_DIFFERENCE_STEP = 1e-5
# Trial values of beta_p + beta_q, from a bimodal distribution to a narrow one.
TRIAL_CONCENTRATIONS = (0.15, 1.5, 15.0)


def compute_beta_medians(p: Any, q: Any, class_count: int) -> Any:
    """Return the medians of `class_count` equiprobable intervals of the distribution Beta(`p`, `q`).

    `p` and `q` are scalars or arrays that are broadcast together, and the classes form a new first axis. A
    complex step in either is propagated by a central difference; all real parts must then be equal.
    """
    from scipy.special import betaincinv  # deferred: settings import this module

    p, q = np.broadcast_arrays(p, q)
    quantiles = ((np.arange(class_count) + 0.5) / class_count).reshape(-1, *[1] * p.ndim)
    if np.isrealobj(p):
        # Most points of a batch differ only in other parameters.
        pairs, inverse = np.unique(p + 1j * q, return_inverse=True)
        return betaincinv(pairs.real, pairs.imag, quantiles.reshape(-1, 1))[:, inverse.reshape(p.shape)]
    a, b, step_up, step_down = (
        p.real.flat[0],
        q.real.flat[0],
        1 + SHAPE_DIFFERENCE_STEP,
        1 - SHAPE_DIFFERENCE_STEP,
    )
    p_derivative = (betaincinv(a * step_up, b, quantiles) - betaincinv(a * step_down, b, quantiles)) / (
        2 * SHAPE_DIFFERENCE_STEP * a
    )
    q_derivative = (betaincinv(a, b * step_up, quantiles) - betaincinv(a, b * step_down, quantiles)) / (
        2 * SHAPE_DIFFERENCE_STEP * b
    )
    return betaincinv(a, b, quantiles) + 1j * (p_derivative * p.imag + q_derivative * q.imag)


def _build_mixture(class_count: int, *extra_parameters: ModelParameter) -> SiteMixture:
    """Return a mixture of `class_count` beta classes, and one more if there are `extra_parameters`.

    The beta classes are equiprobable, with dN/dS from Beta(`beta_p`, `beta_q`). `extra_parameters` is empty
    for M7. Otherwise it declares `p0`, their total proportion, and for M8 `omega_s`, the dN/dS of the further
    class, which is 1 without it.
    """

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the beta classes in ascending order of dN/dS, then any further class "s".

        `values` holds `beta_p` and `beta_q`, and `p0` and `omega_s` if the model has them.
        """
        beta_proportion = values["p0"] if extra_parameters else 1.0
        medians = compute_beta_medians(values["beta_p"], values["beta_q"], class_count)
        beta_classes = [
            SiteClass(f"beta{number}", beta_proportion / class_count, omega)
            for number, omega in enumerate(medians, 1)
        ]
        return (
            [*beta_classes, SiteClass("s", 1 - beta_proportion, values.get("omega_s", 1.0))]
            if extra_parameters
            else beta_classes
        )

    return SiteMixture(
        (KAPPA, *SHAPE_PARAMETERS, *extra_parameters),
        build_classes,
        derive_parameters=lambda values: {"p1": 1 - values["p0"]} if extra_parameters else {},
    )


def _make_shape_trials(mean: float) -> list[ParameterValues]:
    """Return the beta shape parameters with this `mean` for each of `TRIAL_CONCENTRATIONS`.

    Each trial has `beta_p` and `beta_q`. `mean` is first clipped to [0.005, 0.9].
    """
    mean = min(max(mean, 0.005), 0.9)
    return [
        {"beta_p": mean * concentration, "beta_q": (1 - mean) * concentration}
        for concentration in TRIAL_CONCENTRATIONS
    ]


def _make_m8a_trials(context: InitializationContext) -> list[ParameterValues]:
    """Return trial values of M8a that approximate the mean dN/dS of the M1a estimates in `context`.

    A trial is a candidate initial point for the optimiser. Each of the nine has the beta shapes `beta_p` and
    `beta_q`, and `p0`, the proportion of sites that follow that distribution.
    """
    mean = compute_capped_mean_omega(context.parameter_values)
    return [
        {**shapes, "p0": 1 - neutral_proportion}
        for neutral_proportion in (0.01, 0.2, 0.6)
        for shapes in _make_shape_trials(
            (mean - neutral_proportion) / (1 - neutral_proportion) if mean > neutral_proportion else mean / 3
        )
    ]


def _make_m8_trials(context: InitializationContext) -> list[ParameterValues]:
    """Return trial values of M8, made from the M2a estimates in `context`.

    A trial is a candidate initial point for the optimiser. Each has the beta shapes `beta_p` and `beta_q`,
    the proportion `p0` of sites that follow that distribution, and the dN/dS `omega_s` of the other sites.
    """
    shapes = _make_shape_trials(compute_capped_mean_omega(context.parameter_values))
    m2a_like_values = {
        "beta_p": 30 * context.parameter_values["omega0"] + 0.1,
        "beta_q": 30.0,
        "p0": context.parameter_values["p0"],
    }
    positive_trials = [
        {**shape_values, "p0": 1 - proportion, "omega_s": omega}
        for shape_values in shapes
        for omega, proportion in POSITIVE_CLASS_TRIALS
    ]
    return [*positive_trials, {**m2a_like_values, "omega_s": 1.2}]


def _build_m8_prior(values: ParameterValues, _: ModelOptions) -> GridPrior:
    """Return codeml's M8 grid, with ten equal-width beta bins, extended to cover `values["omega_s"]`.

    The grid is the Bayes empirical Bayes prior. `values` holds M8's estimates, of which `omega_s` is the
    dN/dS of the selected class. The model options are unused.
    """
    from scipy.special import betainc  # deferred: settings import this module

    p0, p, q = np.array(list(product(UNIT_INTERVAL_GRID, 2 * UNIT_INTERVAL_GRID, 2 * UNIT_INTERVAL_GRID))).T[
        :, :, None
    ]
    weights = np.hstack([p0 * np.diff(betainc(p, q, np.linspace(0, 1, 11))), 1 - p0])
    class_indices = np.array([[*range(10), last] for last in range(10, 20)])
    return build_prior(
        lambda grid: GridPrior(
            [SiteClass("", 0.0, omega) for omega in (*UNIT_INTERVAL_GRID, *grid)], class_indices, weights
        ),
        POSITIVE_OMEGA_GRID,
        values["omega_s"],
    )


def _diagnose_m8(values: ParameterValues) -> str:
    """Return a warning if `omega_s` in M8's estimates `values` is below 1 or unbounded, or else no text."""
    if values["omega_s"] < 1:
        return "omega_s is fixed below 1, so the test of m8 is no evidence of positive selection."
    return diagnose_unbounded_ratio(values)


M7 = CodonModel(
    name="m7",
    declare_mixture=lambda options: _build_mixture(options.beta_classes),
    start_model_name="m1a",
    make_trials=lambda context: _make_shape_trials(compute_capped_mean_omega(context.parameter_values)),
    list_site_reports=lambda _: [make_naive_report("m7")],
    citation=SITE_MODEL_CITATION,
    seconds_per_megabyte=25.0,
)
M8A = CodonModel(
    name="m8a",
    declare_mixture=lambda options: _build_mixture(options.beta_classes, P0),
    start_model_name="m1a",
    make_trials=_make_m8a_trials,
    other_nested_models=(NestedModel("m7", lambda m7, _: {**m7, "p0": 1.0}),),
    list_site_reports=lambda _: [make_naive_report("m8a")],
    citation=SITE_MODEL_CITATION,
    seconds_per_megabyte=25.0,
)
M8 = CodonModel(
    name="m8",
    declare_mixture=lambda options: _build_mixture(
        options.beta_classes,
        P0,
        replace(OMEGA, name="omega_s", lower_bound=1.0, min_fixed_value=OMEGA.lower_bound),
    ),
    start_model_name="m2a",
    make_trials=_make_m8_trials,
    null_model=NestedModel("m7", lambda m7, _: {**m7, "p0": 1.0, "omega_s": 1.0}, is_conservative=True),
    finding="sites with dN/dS of one or more, beyond the beta distribution",
    diagnose_estimates=_diagnose_m8,
    stricter_null=(NestedModel("m8a", lambda m8a, _: {**m8a, "omega_s": 1.0}), POSITIVE_SELECTION_FINDING),
    list_site_reports=lambda _: [
        SiteReportSpec("m8", ("s",), "Positively selected (M8)", _build_m8_prior),
        make_naive_report("m8"),
    ],
    citation=SITE_MODEL_CITATION,
    seconds_per_megabyte=40.0,
)
