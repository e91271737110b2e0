"""The part of a codon model that does not involve selection: mutation, and rates that vary among sites."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

from evobatch.codon.mutation import EXCHANGE_RATE_NAMES, MULTINUCLEOTIDE_RATIO_NAMES, ParameterValues

NucleotideModel = Literal["hky", "gtr"]
# The values of `codon_frequencies` that select FMutSel0 and FMutSel. Those with "_ml" have frequency factors.
FMUTSEL_FREQUENCY_MODELS = ("fmutsel0", "fmutsel", "fmutsel0_ml", "fmutsel_ml")
# Their parameters: the mutation frequencies relative to G, and a factor for each amino acid or codon.
MUTATION_BIAS_NAMES = ("mutation_bias_t", "mutation_bias_c", "mutation_bias_a")
FREQUENCY_FACTOR_PREFIX = "frequency_factor_"
START_MULTINUCLEOTIDE_RATIOS = (0.02, 0.005)
# At the start of a fit, the fastest class of sites is this many times as fast as the slowest.
START_RATE_RANGE = 4.0


@dataclass(frozen=True)
class NeutralModel:
    """The extensions that any codon model can have. By default it has none, and only the parameter `kappa`.

    The rate of a site's class multiplies all its substitution rates, so that its dN/dS is unchanged. Classes
    ascend in rate, and their mean rate is 1. `synonymous_ratioN` is the rate of class N over that of class
    N + 1, and `synonymous_pN` is the proportion of sites in class N.
    """

    nucleotide_model: NucleotideModel = "hky"
    has_multinucleotide_changes: bool = False
    rate_class_count: int = 1
    frequency_names: tuple[str, ...] = ()  # the parameters on which the codon frequencies depend

    @classmethod
    def from_parameter_names(cls, names: Collection[str]) -> NeutralModel:
        """Return the neutral model that the parameter `names` imply.

        An exchange rate implies GTR, a double or triple ratio implies multi-nucleotide changes, and each
        `synonymous_ratioN` adds a rate class. Other names are ignored.
        """
        return cls(
            "gtr" if any(name in names for name in EXCHANGE_RATE_NAMES) else "hky",
            any(name in names for name in MULTINUCLEOTIDE_RATIO_NAMES),
            1 + sum(name.startswith("synonymous_ratio") for name in names),
        )

    @property
    def mutation_names(self) -> tuple[str, ...]:
        """The names of the mutation parameters other than `kappa`."""
        return (
            EXCHANGE_RATE_NAMES * (self.nucleotide_model == "gtr")
            + MULTINUCLEOTIDE_RATIO_NAMES * self.has_multinucleotide_changes
            + self.frequency_names
        )

    @property
    def rate_ratio_names(self) -> tuple[str, ...]:
        """The names of the ratios between the rates of consecutive classes."""
        return tuple(f"synonymous_ratio{number}" for number in range(1, self.rate_class_count))

    @property
    def proportion_names(self) -> tuple[str, ...]:
        """The names of the proportions of all rate classes but the last."""
        return tuple(f"synonymous_p{number}" for number in range(1, self.rate_class_count))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of all parameters, starting with `kappa`."""
        return ("kappa", *self.mutation_names, *self.rate_ratio_names, *self.proportion_names)

    def select_values(self, values: ParameterValues) -> dict[str, float]:
        """Return the entries of `values` that are parameters of this neutral model."""
        return {name: values[name] for name in self.parameter_names if name in values}

    def make_start_values(self, kappa: float) -> dict[str, float]:
        """Return a starting value for each of `parameter_names`, given an estimate of `kappa` under HKY."""
        start_values = {
            "kappa": kappa,
            **dict.fromkeys(EXCHANGE_RATE_NAMES + self.frequency_names, 1.0),
            "rate_ct": kappa,
            **dict(zip(MULTINUCLEOTIDE_RATIO_NAMES, START_MULTINUCLEOTIDE_RATIOS, strict=True)),
            **{name: START_RATE_RANGE ** (-1 / len(self.rate_ratio_names)) for name in self.rate_ratio_names},
            **dict.fromkeys(self.proportion_names, 1 / self.rate_class_count),
        }
        return self.select_values(start_values)

    def compute_rate_classes(self, values: ParameterValues) -> tuple[list[Any], list[Any]]:
        """Return the proportion and the rate of each rate class at the parameter `values`.

        `values` holds each `synonymous_ratioN` and `synonymous_pN`, which may be arrays, or complex for
        complex-step differentiation. Both lists have `rate_class_count` entries, slowest first; the mean rate
        is 1.
        """
        proportions = [values[name] for name in self.proportion_names]
        proportions.append(1 - sum(proportions))
        ratios = [values[name] for name in self.rate_ratio_names]
        rates = [prod(ratios[index:], start=1.0) for index in range(self.rate_class_count)]
        mean_rate = sum(proportion * rate for proportion, rate in zip(proportions, rates, strict=True))
        return proportions, [rate / mean_rate for rate in rates]

    def derive_parameters(self, values: ParameterValues) -> dict[str, float]:
        """Return each class's relative rate `synonymous_rateN`, and the last proportion `synonymous_pN`.

        `values` holds the free parameters by name, and N counts from 1. The result is empty for a single
        class.
        """
        if self.rate_class_count == 1:
            return {}
        proportions, rates = self.compute_rate_classes(values)
        return {f"synonymous_p{len(rates)}": max(proportions[-1], 0.0)} | {
            f"synonymous_rate{number}": rate for number, rate in enumerate(rates, 1)
        }
