"""HyPhy's FEL and MEME, which test each site with rates of its own on the tree of a simple global fit."""

from dataclasses import replace

from evobatch.codon.models.declaration import CodonModel, ModelOptions, SiteReportSpec, SiteTestSpec
from evobatch.codon.models.episodic import M0_GTR
from evobatch.codon.models.mixture import KAPPA, OMEGA, ParameterValues, SiteClass, SiteMixture

FEL_CITATION = (
    "Kosakovsky Pond SL, Frost SDW (2005). Not so different after all: a comparison of methods for detecting "
    "amino acid sites under selection. Molecular Biology and Evolution 22:1208-1222."
)
MEME_CITATION = (
    "Murrell B, Wertheim JO, Moola S, Weighill T, Scheffler K, Kosakovsky Pond SL (2012). Detecting "
    "individual sites subject to episodic diversifying selection. PLoS Genetics 8:e1002764."
)


def _declare_global_mixture(options: ModelOptions) -> SiteMixture:
    """Return one class of sites with `omega` on the tested branches, and `omega_background` on any others.

    Those parameters are dN/dS ratios. The second exists only if `options.branch_classes` has several entries.
    """
    names = ["omega_background"] * (len(options.branch_classes) > 1) + ["omega"]

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the single site class, from the dN/dS `omega` and any `omega_background` in `values`."""
        first_omega, *labelled_omegas = (values[name] for name in names)
        return [SiteClass("omega", 1.0, first_omega, tuple(labelled_omegas))]

    return SiteMixture((KAPPA, *(replace(OMEGA, name=name) for name in reversed(names))), build_classes, True)


def _make_site_test_model(
    name: str, site_test: SiteTestSpec, finding: str, citation: str, seconds_per_megabyte: float
) -> CodonModel:
    """Return the model `name`, which fits the whole gene and then applies `site_test` to each site.

    `finding` completes "Evidence of ...", `citation` is the literature reference, and `seconds_per_megabyte`
    is the approximate CPU time per megabyte of alignment.
    """
    return replace(
        M0_GTR,
        name=name,
        declare_mixture=_declare_global_mixture,
        search_strategy="starts",
        make_starts=lambda context: [
            dict.fromkeys(("omega", "omega_background"), context.parameter_values["omega"])
        ],
        branch_partition="tested",
        min_taxon_count=3,
        site_test=site_test,
        list_site_reports=lambda _: [SiteReportSpec(name, (), f"Positively selected ({name.upper()})")],
        finding=finding,
        is_listed=True,
        citation=citation,
        seconds_per_megabyte=seconds_per_megabyte,
    )


FEL = _make_site_test_model(
    "fel",
    SiteTestSpec(
        parameter_names=("alpha", "beta"),
        chi_squared_weights=(0.0, 1.0),
        is_two_sided=True,
    ),
    "single sites with dN/dS above one",
    FEL_CITATION,
    30.0,
)
MEME = _make_site_test_model(
    "meme",
    SiteTestSpec(
        parameter_names=("alpha", "beta", "omega_minus", "p_plus"),
        chi_squared_weights=(1 / 3, 0.3, 1.1 / 3),
    ),
    "single sites with episodes of dN/dS above one",
    MEME_CITATION,
    200.0,
)
