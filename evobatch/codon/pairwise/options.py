"""The options of a pairwise comparison. Settings import this module, so it loads no kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evobatch.codon.models.analysis_plan import CODEML_FREQUENCY_MODELS
from evobatch.codon.neutral_model import FMUTSEL_FREQUENCY_MODELS

PAIRWISE_FREQUENCY_MODELS = tuple(
    name for name in CODEML_FREQUENCY_MODELS if name not in FMUTSEL_FREQUENCY_MODELS
)
# The parameters in the kernel's order, with codeml's bounds. The distance is in substitutions per codon.
PARAMETER_BOUNDS = {"distance": (1e-6, 50.0), "kappa": (0.4, 999.0), "omega": (0.001, 99.0)}


@dataclass(frozen=True)
class PairwiseOptions:
    """How pairs are fitted.

    Attributes
    ----------
    codon_frequencies
        One of `PAIRWISE_FREQUENCY_MODELS`.
    fixed
        The values, by name, at which "kappa" or "omega" is held.
    standard_errors
        Whether to compute the standard errors of dN, dS and their ratio.
    """

    codon_frequencies: str = "f3x4"
    fixed: Mapping[str, float] = field(default_factory=dict)
    standard_errors: bool = False
