"""The phenotype-genotype branch-site model (PG-BSM), its null, and its single-component forms."""

from collections.abc import Sequence
from dataclasses import replace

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
    MAX_PROPORTION,
    OMEGA1,
    OMEGA2,
    P1,
    ModelParameter,
    ParameterValues,
    SiteClass,
    SiteMixture,
)
from evobatch.codon.models.site import build_covarion_classes, build_two_rate_classes

CITATION = (
    "Jones CT, Youssef N, Susko E, Bielawski JP (2020). A phenotype-genotype codon model for detecting "
    "adaptive evolution. Systematic Biology 69:722-738."
)
# The finding is that of the component's own test.
_TITLE_AND_FINDING_BY_COMPONENT = {
    "cw": ("Cladewise", "sites that evolve faster since the trait changed"),
    "rcw": ("Reverse cladewise", "sites that evolve more slowly since the trait changed"),
    "bw": ("Branchwise", "sites that evolved faster on the branches where the trait changed"),
}
COMPONENTS = tuple(_TITLE_AND_FINDING_BY_COMPONENT)
PI0 = ModelParameter("pi0", "proportion", 0.0, MAX_PROPORTION)


def _sort_components(components: Sequence[str]) -> list[str]:
    """Return the distinct names of PG-BSM site classes in `components`, in the order "cw", "rcw", "bw"."""
    return [component for component in COMPONENTS if component in components]


def _build_mixture(components: Sequence[str], switching: bool) -> SiteMixture:
    """Return the PG-BSM's mixture, with a class of trait-associated sites for each of `components`.

    Those are "cw" (cladewise), "rcw" (reverse cladewise) or "bw" (branchwise); none gives the null. With
    `switching`, the trait-independent sites switch between two dN/dS values over time; without it, each keeps
    one.
    """
    proportions = [PI0]
    for component in components:
        proportions.append(
            replace(
                PI0,
                name=f"pi_{component}",
                preceding_proportions=tuple(proportion.name for proportion in proportions),
            )
        )

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the invariant, trait-independent and trait-associated classes at the parameter `values`.

        `values` holds the dN/dS `omega1` and `omega2`, the weight `p1` of the first, any switching rate
        `delta`, and the proportions `pi0` (sites with dN/dS = 0) and `pi_{component}`.
        """
        omega1, omega2 = values["omega1"], values["omega2"]
        class_by_component = {
            "cw": SiteClass("cw", 0.0, omega1, (omega2,), "clade"),
            "rcw": SiteClass("rcw", 0.0, omega2, (omega1,), "clade"),
            "bw": SiteClass("bw", 0.0, omega1, (omega2,)),
        }
        unassociated_weight = 1 - sum(values[proportion.name] for proportion in proportions)
        return [
            SiteClass("zero", values["pi0"], 0.0),
            *(build_covarion_classes if switching else build_two_rate_classes)(values, unassociated_weight),
            *(class_by_component[name]._replace(weight=values[f"pi_{name}"]) for name in components),
        ]

    return SiteMixture(
        (KAPPA, OMEGA1, OMEGA2, P1, *([DELTA] if switching else []), *proportions), build_classes
    )


def _guess_null_values(kappa: float, omega: float, conserved_fraction: float) -> ParameterValues:
    """Return initial values for the PG-BSM's null, given M0's estimates `kappa` and `omega` (dN/dS).

    `conserved_fraction` is the fraction of sites that have a single amino acid. The result has `kappa`, the
    low and high dN/dS `omega1` and `omega2`, the weight `p1` of the first, the switching rate `delta`, and
    the proportion `pi0` of sites with dN/dS = 0.
    """
    pi0 = 0.92 * conserved_fraction
    variable_site_omega = omega / (1 - pi0)
    omegas = {"omega1": 0.35 * variable_site_omega, "omega2": 3.5 * variable_site_omega}
    return {"kappa": kappa, **omegas, "p1": 0.76, "delta": 0.18, "pi0": pi0}


def _make_extra_null_starts(context: InitializationContext) -> list[ParameterValues]:
    """Return at most one further initial point, by parameter name, for refitting the PG-BSM's null.

    `context` holds the null's estimates. If their `pi0`, the proportion of sites with dN/dS = 0, is below 60%
    of what the conserved sites suggest, slow sites may have replaced the invariant ones, and the list holds
    typical values. Otherwise it is empty.
    """
    null_values = context.parameter_values
    omega = _build_mixture((), context.model_options.switching).compute_average_omega(null_values)
    typical_values = _guess_null_values(null_values["kappa"], omega, context.compute_conserved_fraction())
    return [typical_values] if null_values["pi0"] < 0.6 * typical_values["pi0"] else []


def _list_site_reports(options: ModelOptions) -> list[SiteReportSpec]:
    """Return a declaration of per-site posteriors for each site class in `options.components`.

    The order is "cw" (cladewise), "rcw" (reverse cladewise), "bw" (branchwise).
    """
    return [
        SiteReportSpec(component, (component,), _TITLE_AND_FINDING_BY_COMPONENT[component][0])
        for component in _sort_components(options.components)
    ]


PGBSM_NULL = CodonModel(
    name="pgbsm_null",
    declare_mixture=lambda options: _build_mixture((), options.switching),
    make_starts=lambda context: [
        _guess_null_values(
            context.parameter_values["kappa"],
            context.parameter_values["omega"],
            context.compute_conserved_fraction(),
        )
    ],
    null_model=NestedModel(
        "clm3",
        lambda clm3, _: {**clm3, "pi0": 0.0},
        is_auto_included=False,
        is_nested=lambda options: options.switching,
    ),
    needs_trait=True,
    finding="a class of sites with no amino-acid change",
    citation=CITATION,
    seconds_per_megabyte=12.0,
)
PGBSM = CodonModel(
    name="pgbsm",
    declare_mixture=lambda options: _build_mixture(_sort_components(options.components), options.switching),
    search_strategy="histories",
    has_change_maps=True,
    start_model_name="pgbsm_null",
    make_starts=_make_extra_null_starts,
    null_model=NestedModel(
        "pgbsm_null",
        lambda null_values, _: {**null_values, **{f"pi_{component}": 0.0 for component in COMPONENTS}},
    ),
    needs_trait=True,
    list_site_reports=_list_site_reports,
    finding="sites that evolve differently in the lineages where the trait changed",
    citation=CITATION,
    seconds_per_megabyte=23.0,
)


def _make_component_model(component: str) -> CodonModel:
    """Return the PG-BSM whose only trait-associated site class is `component`: "cw", "rcw" or "bw"."""
    return replace(
        PGBSM,
        name=f"pgbsm_{component}",
        declare_mixture=lambda options: _build_mixture((component,), options.switching),
        list_site_reports=lambda _: (),
        finding=_TITLE_AND_FINDING_BY_COMPONENT[component][1],
        component_and_parent=(component, PGBSM.name),
    )


PGBSM_COMPONENT_MODELS = tuple(map(_make_component_model, COMPONENTS))
