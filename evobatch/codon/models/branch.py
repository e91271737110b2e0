"""Models with one class of sites, whose dN/dS differs between branches (Yang 1998)."""

from dataclasses import replace

from evobatch.codon.models.declaration import CodonModel, ModelOptions, NestedModel
from evobatch.codon.models.mixture import KAPPA, OMEGA, ParameterValues, SiteClass, SiteMixture

CITATION = (
    "Yang Z (1998). Likelihood ratio tests for detecting positive selection and application to primate "
    "lysozyme evolution. Molecular Biology and Evolution 15:568-573."
)


def make_omega_names(prefix: str, options: ModelOptions) -> list[str]:
    """Return the parameter name `{prefix}_{class}` for each of `options.branch_classes`, in that order."""
    return [f"{prefix}_{branch_class}" for branch_class in options.branch_classes]


def _build_mixture(options: ModelOptions) -> SiteMixture:
    """Return a one-class mixture with a dN/dS for each of `options.branch_classes`."""
    names = make_omega_names("omega", options)

    def build_classes(values: ParameterValues) -> list[SiteClass]:
        """Return the single site class, given each branch class's dN/dS as `omega_{class}` in `values`."""
        background, *labelled = (values[name] for name in names)
        return [SiteClass("omega", 1.0, background, tuple(labelled))]

    omega_parameters = [replace(OMEGA, name=name, kind="odds") for name in names]
    return SiteMixture((KAPPA, *omega_parameters), build_classes, is_scaled_by_label=True)


def _embed_m0(m0_values: ParameterValues, options: ModelOptions) -> ParameterValues:
    """Return parameter values that give every branch class of `options` the dN/dS of `m0_values`.

    `m0_values` holds M0's `kappa` and `omega`. The result has `kappa` and each `omega_{class}`.
    """
    return {
        "kappa": m0_values["kappa"],
        **dict.fromkeys(make_omega_names("omega", options), m0_values["omega"]),
    }


BRANCH = CodonModel(
    name="branch",
    declare_mixture=_build_mixture,
    make_starts=lambda context: [_embed_m0(context.parameter_values, context.model_options)],
    null_model=NestedModel("m0", _embed_m0),
    branch_partition="labels",
    finding="a dN/dS that differs on the labelled branches",
    citation=CITATION,
    seconds_per_megabyte=6.0,
)
FREE_RATIO = replace(
    BRANCH,
    name="free_ratio",
    branch_partition="per_branch",
    finding="a dN/dS that differs between branches",
    seconds_per_megabyte=40.0,
)
