"""Resolution of the requested options to the models that are fitted and the tests between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from evobatch.codon.models.catalogue import MODELS, get_model, get_model_tests
from evobatch.codon.models.constraints import (
    check_constraints,
    find_constraint_errors,
    infer_branch_classes,
    is_nested_when_fixed,
)
from evobatch.codon.models.declaration import CodonModel, ModelOptions, NestedModel
from evobatch.codon.models.labelling import assign_branch_classes
from evobatch.codon.models.mixture import BranchLengthMode, ParameterValues
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.errors import InputError, format_suggestion
from evobatch.numerics.arrays import IntArray
from evobatch.phylo.tree import Tree

# In the order of codeml's CodonFreq, from 0.
CODEML_FREQUENCY_MODELS = ("equal", "f1x4", "f3x4", "f61", "f1x4_mg", "f3x4_mg", "fmutsel0", "fmutsel")
CODON_FREQUENCY_MODELS = (*CODEML_FREQUENCY_MODELS, "fmutsel0_ml", "fmutsel_ml", "cf3x4")
# The numbers of classes of synonymous rates with which a test that rejects is repeated.
CONFIRMATION_RATE_CLASS_COUNTS = (2, 3)


@dataclass(frozen=True)
class AnalysisOptions(ModelOptions):
    """All settings of a gene's analysis: those of `ModelOptions`, and what to fit, test and report."""

    models: tuple[str, ...] = ("pgbsm_null", "pgbsm")  # an alternative's null is added automatically
    component_tests: bool = False  # also test each component alone, as the model `pgbsm_<component>`
    false_discoveries: float = 1.0  # the expected number allowed for each component
    significance: float = 0.05  # sites are discovered only where the model's test rejects at this level
    # Tests that reject at this level are confirmed, and FEL and MEME discover sites at this q-value. A study
    # that decides later which genes reject keeps its level here, and sets `significance` to 1.
    rejection_level: float = 0.05
    confirm: bool = True  # whether `confirmation.confirm_tests` repeats any test
    standard_errors: bool = True
    site_posteriors: bool = True
    map_samples: int = 128  # the limit on change maps, where the published rule does not suffice
    rank_lineage: bool = False  # compare a trait's single origin with every other branch
    has_labelled_history: bool = False  # the tree's labels, if it has any, fix the trait's history
    fixed: ParameterValues = field(default_factory=dict)  # in every model that has a parameter of that name
    start: ParameterValues = field(default_factory=dict)  # tried in addition to the default starts
    branch_lengths: BranchLengthMode = "estimated"
    ancestors: bool = False  # reconstruct ancestral states under each model


class AnalysisPlan:
    """The models and tests that `options` require. Construction raises `InputError` for invalid options.

    Attributes
    ----------
    models
        The requested models and their nulls, in fitting order.
    null_by_test
        The name of the null model for each test name.
    test_aliases
        For each component test that needs no fit, the name of the test that it equals.
    test_names
        The names of all tests, including those that combine tests of single sites.
    confirmed_tests
        The names of the tests that are repeated if they reject.
    """

    def __init__(self, options: AnalysisOptions) -> None:
        self._options = options
        requested = [self.resolve_model(name) for name in options.models]
        names = {model.name for model in requested}
        names |= {
            null_name
            for model in requested
            for _, null_name, null_model in self._iter_valid_tests(model)
            if null_model.is_auto_included
        }
        _check_components(options, any(model.has_change_maps for model in requested))
        parent_by_component_model = {
            name: model.component_and_parent[1]
            for name, model in MODELS.items()
            if options.component_tests
            and model.component_and_parent
            and model.component_and_parent[0] in options.components
            and model.component_and_parent[1] in names
        }
        # With a single component, its test is that of the full model, and needs no fit.
        self.test_aliases = parent_by_component_model if len(set(options.components)) == 1 else {}
        names |= parent_by_component_model.keys() - self.test_aliases.keys()
        self.models = [model for name, model in MODELS.items() if name in names]
        self.null_by_test = {
            test_name: null_name
            for model in self.models
            for test_name, null_name, _ in self._iter_valid_tests(model)
            if null_name in names
        }
        self.test_names = [
            *self.null_by_test,
            *(model.name for model in self.models if model.site_test),
            *self.test_aliases,
        ]
        # The trait test decides the PG-BSM's tests.
        self.confirmed_tests = [
            name for name in self.test_names if options.confirm and not get_model(name).needs_trait
        ]
        if options.synonymous_rate_classes and (
            site_tests := [model.name for model in self.models if model.site_test]
        ):
            raise InputError(
                f"synonymous_rate_classes={options.synonymous_rate_classes} is not possible with the model "
                f"{site_tests[0]}, which estimates a synonymous rate for each site."
            )
        check_constraints(
            self.models,
            infer_branch_classes(options, {**options.fixed, **options.start}),
            options.fixed,
            options.start,
            options.branch_lengths,
        )
        self.needs_trait = any(model.needs_trait for model in self.models)
        self.needs_foreground = any(model.has_foreground(options) for model in self.models)
        # Whether several labels can stay distinct; otherwise the `foreground` setting must select among them.
        self.allows_multiple_labels = bool(options.reference_labels) or all(
            model.branch_partition == "labels" for model in self.models if model.has_foreground(options)
        )

    @property
    def has_cladewise_foreground(self) -> bool:
        """Whether a trait's foreground is every branch outside its commonest state, not its changes."""
        return any(
            model.has_cladewise_foreground and model.has_foreground(self._options) for model in self.models
        )

    def check_trait_foreground(self) -> None:
        """Raise `InputError` if the models would derive different foregrounds from a trait."""
        names = {
            model.has_cladewise_foreground: model.name
            for model in self.models
            if model.has_foreground(self._options)
        }
        if len(names) > 1:
            raise InputError(
                f"From a trait, {names[True]} takes all branches in the rarer states as its foreground, but "
                f"{names[False]} takes only those where the trait changed. "
                "Run them separately, or set `foreground`."
            )

    def resolve_model(self, name: str) -> CodonModel:
        """Return the model that is fitted for `name`: itself, or its equivalent under these options."""
        model = get_model(name)
        return get_model(model.get_equivalent_name(self._options)) if model.get_equivalent_name else model

    def check_tree(self, tree: Tree, labels: IntArray | None) -> None:
        """Raise `InputError` if the options conflict with `tree` and its branch `labels` (branch,).

        `labels` holds each branch's label code, with 0 for the background, or is None if no model needs a
        foreground.
        """
        options = self._options
        for model in self.models[::-1]:
            if tree.tip_count < model.min_taxon_count:
                raise InputError(
                    f"The model {model.name} needs at least {model.min_taxon_count} sequences, "
                    f"but the alignment has {tree.tip_count}."
                )
        if options.branch_lengths != "estimated":
            setting = f"branch_lengths={options.branch_lengths}"
            if not (tree.branch_lengths >= 0).all():
                raise InputError(
                    f"{setting} needs a tree with every branch's length, but "
                    f"{(~(tree.branch_lengths >= 0)).sum()} of {tree.branch_count} are missing or negative."
                )
            if not tree.branch_lengths.any():
                raise InputError(
                    f"{setting} needs a positive branch length, but all {tree.branch_count} lengths in the "
                    "tree are zero. Give a tree with lengths, or set branch_lengths=estimated."
                )
        mixtures = {
            model.name: model.build_mixture(assign_branch_classes(model, options, tree, labels)[0])
            for model in self.models
        }
        if problems := find_constraint_errors(mixtures, options.fixed, options.start):
            raise InputError(*problems)

    def is_nested(self, null_model: NestedModel, alternative: CodonModel) -> bool:
        """Return whether `null_model` is nested in `alternative` under these options and fixed values."""
        model_options = infer_branch_classes(self._options, self._options.fixed)
        return null_model.is_nested(model_options) and is_nested_when_fixed(
            self.resolve_model(null_model.name), null_model, alternative, model_options, self._options.fixed
        )

    def _iter_valid_tests(self, model: CodonModel) -> Iterator[tuple[str, str, NestedModel]]:
        """Yield the test name, resolved null name and null declaration of each nested test of `model`."""
        for test_name, alternative in get_model_tests(model).items():
            if alternative.null_model and self.is_nested(alternative.null_model, model):
                yield test_name, self.resolve_model(alternative.null_model.name).name, alternative.null_model

    def list_trait_tests(self, *, is_tree_labelled: bool) -> list[str]:
        """Return the names of the tests that compare the sequences with the trait.

        If `is_tree_labelled`, models that take their foreground from the labels are excluded.
        """
        alternatives = [get_model(name) for name in self.test_names]
        return [
            model.name
            for model in alternatives
            if model.is_lineage_test
            and (model.needs_trait or (model.has_foreground(self._options) and not is_tree_labelled))
        ]

    def count_max_classes(self) -> int:
        """Return the most combinations of a site class and a rate class in any fit or confirmation."""
        counts = []
        for model in self.models:
            mixture = model.build_mixture(self._options)
            rate_count = mixture.neutral_model.rate_class_count
            if model.name in self.confirmed_tests and not model.site_test:
                rate_count = max(rate_count, *CONFIRMATION_RATE_CLASS_COUNTS)
            counts.append(rate_count * len(mixture.build_classes(mixture.make_distinct_values())))
        return max(counts, default=1)

    def list_citations(self) -> list[str]:
        """Return the distinct literature citations of the planned models."""
        return list(dict.fromkeys(model.citation for model in self.models if model.citation))


def _check_components(options: AnalysisOptions, is_required: bool) -> None:
    """Raise `InputError` if `options.components` has an unknown name, or is empty while `is_required`.

    A component is one of the PG-BSM's classes of trait-associated sites: "cw", "rcw" or "bw". `is_required`
    says that a requested model needs at least one.
    """
    choices = ", ".join(COMPONENTS)
    if unknown := [name for name in options.components if name not in COMPONENTS]:
        name = unknown[0]
        raise InputError(
            f"Unknown component {name!r}.{format_suggestion(name, COMPONENTS)} Choose from {choices}."
        )
    if is_required and not options.components:
        raise InputError(f"components=[] is empty; pgbsm needs at least one of the components {choices}.")
