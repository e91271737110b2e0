"""The registry of all codon models, in the order in which they are fitted and listed."""

from dataclasses import replace

from evobatch.codon.models import beta, branch, branch_site, clade, episodic, pgbsm, site, site_tests
from evobatch.codon.models.declaration import CodonModel, ModelOptions, SiteReportSpec
from evobatch.errors import InputError, format_suggestion

MODELS = {
    model.name: model
    for model in (
        site.M0,
        site.M1A,
        site.M2A,
        site.M2A_REL,
        site.M3,
        site.M3_TWO_CLASSES,
        site.M3_THREE_CLASSES,
        beta.M7,
        beta.M8A,
        beta.M8,
        site.CLM3,
        pgbsm.PGBSM_NULL,
        *pgbsm.PGBSM_COMPONENT_MODELS,
        pgbsm.PGBSM,
        branch_site.BRANCH_SITE_A_NULL,
        branch_site.BRANCH_SITE_A,
        branch_site.BRANCH_SITE_B,
        branch.BRANCH,
        branch.FREE_RATIO,
        clade.CLADE_C,
        clade.CLADE_D,
        episodic.M0_GTR,
        episodic.BUSTED_NULL,
        episodic.BUSTED,
        episodic.RELAX_NULL,
        episodic.RELAX,
        site_tests.FEL,
        site_tests.MEME,
    )
}
ALL_COMPONENTS_OPTIONS = ModelOptions(components=pgbsm.COMPONENTS)


def list_model_names() -> list[str]:
    """Return the names that `models` accepts, excluding internal nulls and single-component models."""
    return [name for name, model in MODELS.items() if model.is_listed and not model.component_and_parent]


def get_model_tests(model: CodonModel) -> dict[str, CodonModel]:
    """Return the tests of `model` by name, each as a copy of it with that test's `null_model` and `finding`.

    The names are the model's own and then, if it has a `stricter_null`, "MODEL_vs_NULL". The result is empty
    if `model` has neither a null nor a test of single sites.
    """
    tests = {model.name: model} if model.null_model or model.site_test else {}
    if model.stricter_null:
        null_model, finding = model.stricter_null
        tests[f"{model.name}_vs_{null_model.name}"] = replace(model, null_model=null_model, finding=finding)
    return tests


def get_model(name: str) -> CodonModel:
    """Return the model called `name`, or the alternative of the test `name`; or else raise `InputError`."""
    if name not in MODELS:
        if (base_model := MODELS.get(name.partition("_vs_")[0])) and name in get_model_tests(base_model):
            return get_model_tests(base_model)[name]
        model_names = list_model_names()
        raise InputError(
            f"Unknown model {name!r}.{format_suggestion(name, model_names)} "
            f"Choose from {', '.join(model_names)}."
        )
    return MODELS[name]


def collect_site_reports() -> dict[str, SiteReportSpec]:
    """Return the site reports of all models, keyed by report name.

    A site report declares the site classes whose posterior probability is given for each site.
    """
    return {
        report.name: report
        for model in MODELS.values()
        for report in model.list_site_reports(ALL_COMPONENTS_OPTIONS)
    }


def find_component_model(component: str) -> CodonModel:
    """Return the first model that classifies sites under the name `component`, such as "cw" or "m8"."""
    return next(
        model
        for model in MODELS.values()
        for report in model.list_site_reports(ALL_COMPONENTS_OPTIONS)
        if report.name == component
    )


def list_tests_by_priority() -> list[str]:
    """Return all test names: tests of the trait, then tests of a foreground, then the others."""

    def compute_sort_key(test_name: str) -> tuple[bool, ...]:
        """Return the sort key of `test_name`; a smaller key means a higher priority.

        Its flags are: not a lineage test, needs a foreground, has one component, and not a test of positive
        selection.
        """
        model = get_model(test_name)
        is_positive = model.finding == site.POSITIVE_SELECTION_FINDING
        return (
            not model.is_lineage_test,
            model.needs_foreground,
            bool(model.component_and_parent),
            not is_positive,
        )

    return sorted(
        (test_name for model in MODELS.values() for test_name in get_model_tests(model)), key=compute_sort_key
    )
