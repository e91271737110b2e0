"""The mathematical form of a model: its free parameters, and the site classes that their values define."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from evobatch.codon.mutation import MULTINUCLEOTIDE_RATIO_NAMES
from evobatch.codon.mutation import ParameterValues as ParameterValues
from evobatch.codon.neutral_model import FREQUENCY_FACTOR_PREFIX, NeutralModel
from evobatch.codon.processes import SubstitutionProcess, compute_mean_omega
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.tree import Tree

# Whether the tree's branch lengths are used unchanged, up to one factor, or not at all.
BranchLengthMode = Literal["fixed", "proportional", "estimated"]
# By branch: 0 for the background, or the number of its label. A change map has only 0 and 1.
BranchLabelArray = IntArray | BoolArray


class SiteClass(NamedTuple):
    """Sites that follow `background_process`, except on branches with label i > 0: `labelled_processes[i-1]`.

    With `label_scope="clade"`, the first labelled process applies on any labelled branch and its descendants.
    """

    name: str
    weight: float
    background_process: SubstitutionProcess
    labelled_processes: tuple[SubstitutionProcess, ...] = ()
    label_scope: Literal["branch", "clade"] = "branch"

    @property
    def processes(self) -> tuple[SubstitutionProcess, ...]:
        """The background process, followed by the labelled ones."""
        return (self.background_process, *self.labelled_processes)

    def assign_process_indices(self, labels: BranchLabelArray, clades: BoolArray) -> IntArray:
        """Return each branch's index into `processes`, with shape (..., branch).

        `labels` holds each branch's label code, with 0 for the background, and `clades` is the mask of
        labelled branches and their descendants. Both have that shape. All indices are 0 if the class has no
        `labelled_processes`.
        """
        return (clades if self.label_scope == "clade" else labels).astype(np.int64) * bool(
            self.labelled_processes
        )

    def compute_length_fractions(
        self,
        labels: BranchLabelArray,
        clades: BoolArray,
        map_weights: Float64Array,
        branch_lengths: Float64Array,
    ) -> list[float]:
        """Return the fraction of the tree length under each of `labelled_processes`, averaged over maps.

        A map is one assignment of labels to the branches. `labels` (map, branch) holds label codes, with 0
        for the background, and `clades` (map, branch) marks the labelled branches and their descendants.
        `map_weights` (map,) holds the maps' probabilities, and `branch_lengths` has shape (branch,).
        """
        process_indices, tree_length = (
            self.assign_process_indices(labels, clades),
            branch_lengths.sum() or 1.0,
        )
        return [
            float(map_weights @ (process_indices == 1 + index) @ branch_lengths / tree_length)
            for index in range(len(self.labelled_processes))
        ]


@dataclass(frozen=True)
class ModelParameter:
    """A free parameter.

    Its bounds apply to its excess over `offset_parameter`, if that is set, or to its fraction of the
    proportion that `preceding_proportions` leave.
    """

    name: str
    # "odds": the dN/dS of whole branches, which is often on a bound. "base": a dN/dS of at most 1 that is
    # raised to a power, so that even tiny values differ in their effect.
    kind: Literal["ratio", "proportion", "odds", "base"]
    lower_bound: float
    upper_bound: float
    offset_parameter: str = ""
    preceding_proportions: tuple[str, ...] = ()
    is_per_length: bool = False  # a rate per unit of branch length
    min_fixed_value: float | None = None  # if it may be fixed below `lower_bound`


@dataclass(frozen=True)
class SiteMixture:
    """A model's parameters and site classes.

    `build_classes` may use only arithmetic, since it is differentiated by a complex step. `derive_parameters`
    returns further values to report, such as the last proportion.
    """

    parameters: tuple[ModelParameter, ...]
    build_classes: Callable[[ParameterValues], list[SiteClass]]
    # Whether the branches of each label have their own scale, as in codeml.
    is_scaled_by_label: bool = False
    derive_parameters: Callable[[ParameterValues], ParameterValues] = lambda values: {}
    # Each fixed parameter with its value. These are not among `parameters`.
    fixed_parameters: tuple[tuple[ModelParameter, float], ...] = ()
    branch_length_mode: BranchLengthMode = "estimated"
    neutral_model: NeutralModel = field(default_factory=NeutralModel)

    def extend(self, neutral_model: NeutralModel) -> SiteMixture:
        """Return a copy that has the parameters of `neutral_model` after kappa, which must be the first."""
        proportion_names = neutral_model.proportion_names
        neutral_parameters = [
            *(
                ModelParameter(name, "ratio", 0.0, MAX_MULTINUCLEOTIDE_RATIO)
                if name in MULTINUCLEOTIDE_RATIO_NAMES
                else ModelParameter(name, "ratio", MIN_FREQUENCY_FACTOR, 1 / MIN_FREQUENCY_FACTOR)
                if name.startswith(FREQUENCY_FACTOR_PREFIX)
                else replace(KAPPA, name=name, lower_bound=MIN_EXCHANGE_RATE)
                for name in neutral_model.mutation_names
            ),
            *(ModelParameter(name, "ratio", MIN_RATE_RATIO, 1.0) for name in neutral_model.rate_ratio_names),
            *(
                ModelParameter(name, "proportion", 0.0, 1.0, preceding_proportions=proportion_names[:index])
                for index, name in enumerate(proportion_names)
            ),
        ]
        kappa, *other_parameters = self.parameters
        return replace(
            self, parameters=(kappa, *neutral_parameters, *other_parameters), neutral_model=neutral_model
        )

    @property
    def fixed_values(self) -> dict[str, float]:
        """The values of `fixed_parameters`, keyed by name."""
        return {parameter.name: value for parameter, value in self.fixed_parameters}

    def fix_parameters(
        self, fixed: ParameterValues, branch_lengths: BranchLengthMode = "estimated"
    ) -> SiteMixture:
        """Return a copy with its parameters in `fixed` held constant, and the mode `branch_lengths`.

        `fixed` maps parameter names to values; unknown names are ignored. `branch_lengths` says whether the
        tree's lengths are used unchanged, up to one factor, or not at all. The bounds of the free parameters
        are narrowed to the range that the fixed values leave.
        """
        fixed_parameters = tuple(
            (parameter, fixed[parameter.name]) for parameter in self.parameters if parameter.name in fixed
        )
        free_parameters = []
        for parameter in self.parameters:
            later_proportions = tuple(
                other.name for other, _ in fixed_parameters if parameter.name in other.preceding_proportions
            )
            upper_bounds = [
                value
                for other, value in fixed_parameters
                if other.offset_parameter == parameter.name and not parameter.offset_parameter
            ]
            if parameter.name not in fixed:
                free_parameters.append(
                    replace(
                        parameter,
                        preceding_proportions=parameter.preceding_proportions + later_proportions,
                        upper_bound=min([parameter.upper_bound, *upper_bounds]),
                    )
                )
        return replace(
            self,
            parameters=tuple(free_parameters),
            fixed_parameters=fixed_parameters,
            branch_length_mode=branch_lengths,
        )

    def make_distinct_values(self) -> dict[str, float]:
        """Return generic parameter values, at which two processes are equal only if they always are.

        They are keyed by parameter name. Fixed parameters are included, at their fixed values.
        """
        return {
            parameter.name: 1 / (index + np.pi) for index, parameter in enumerate(self.parameters)
        } | self.fixed_values

    def compute_length_fractions(
        self, values: ParameterValues, labels: BranchLabelArray, map_weights: Float64Array, tree: Tree
    ) -> list[list[float]]:
        """Return, for each class at `values`, the fraction of `tree`'s length under each labelled process.

        `values` is keyed by parameter name, and entry [c][i] is for site class c and its labelled process i.
        Each row of `labels` (map, branch) gives the branches' label codes, with 0 for the background. The
        fractions are averaged over those rows, with the probabilities `map_weights` (map,).
        """
        clades = mark_descendants(tree, labels > 0)
        return [
            site_class.compute_length_fractions(labels, clades, map_weights, tree.branch_lengths)
            for site_class in self.build_classes(values)
        ]

    def compute_average_omega(
        self, values: ParameterValues, length_fractions: Sequence[Sequence[float]] | None = None
    ) -> float:
        """Return the mean dN/dS over sites and branches at the parameter `values`.

        `length_fractions[c][i]` is the fraction of the tree length on which site class c follows its labelled
        process i; None means the background alone. The substitution rate is linear in dN/dS, so the rate at
        this mean is the model's common scale (equations 19 to 21 in the supplement of Jones et al. 2020).
        """
        mean_omega = 0.0
        for class_index, site_class in enumerate(self.build_classes(values)):
            omega = background = compute_mean_omega(site_class.background_process)
            if length_fractions is not None:
                for fraction, process in zip(
                    length_fractions[class_index], site_class.labelled_processes, strict=False
                ):
                    omega += fraction * (compute_mean_omega(process) - background)
            mean_omega += site_class.weight * omega
        return mean_omega

    def compute_scaling_omegas(
        self, values: ParameterValues, length_fractions: Sequence[Sequence[float]]
    ) -> list[float]:
        """Return, per label from 0, the dN/dS whose substitution rate scales that label's branches.

        It is the label's own mean at the parameter `values` if `is_scaled_by_label`, and otherwise the mean
        over the tree. `length_fractions[c][i]` is the fraction of the tree length on which site class c
        follows its labelled process i.
        """
        if not self.is_scaled_by_label:
            return [self.compute_average_omega(values, length_fractions)] * (
                1 + max(1, *map(len, length_fractions))
            )
        return self.compute_label_omegas(values)

    def compute_label_omegas(self, values: ParameterValues) -> list[float]:
        """Return, per label from 0, the mean dN/dS over the sites at the parameter `values`.

        `values` is keyed by parameter name. Entry 0 is for the background branches, and entry i for those
        with the label code i.
        """
        classes = self.build_classes(values)
        label_count = max(len(site_class.processes) for site_class in classes)
        processes_by_class = [
            site_class.processes if site_class.labelled_processes else site_class.processes * label_count
            for site_class in classes
        ]
        return [
            sum(
                site_class.weight * compute_mean_omega(process)
                for site_class, process in zip(classes, processes, strict=True)
            )
            for processes in zip(*processes_by_class, strict=True)
        ]


MAX_PROPORTION = 1 - 1e-6
MIN_EXCHANGE_RATE, MAX_MULTINUCLEOTIDE_RATIO, MIN_RATE_RATIO = 1e-5, 10.0, 1e-5
MIN_FREQUENCY_FACTOR = 1e-5
KAPPA = ModelParameter("kappa", "ratio", 1e-3, 999.0)
OMEGA = ModelParameter("omega", "ratio", 1e-6, 999.0)
PURIFYING_OMEGA = replace(OMEGA, name="omega0", upper_bound=1.0)
OMEGA1 = replace(OMEGA, name="omega1")
OMEGA2 = ModelParameter("omega2", "ratio", 0.0, 999.0, offset_parameter="omega1")
P1 = ModelParameter("p1", "proportion", 1e-4, 1 - 1e-4)
DELTA = ModelParameter("delta", "ratio", 0.0, 100.0, is_per_length=True)
