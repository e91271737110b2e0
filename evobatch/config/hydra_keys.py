"""The supported keys under `hydra`, from the command line or from a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evobatch.config.overrides import format_override_value
from evobatch.errors import InputError

_SWEEPER_PARAMS_PREFIX = "sweeper.params."


@dataclass(frozen=True)
class HydraKeys:
    """The values of `hydra.mode`, `hydra.run.dir`, `hydra.sweep.dir` and `hydra.sweeper.params`."""

    is_multirun: bool | None = None  # None where `hydra.mode` is not set
    run_dir: str | None = None
    sweep_dir: str | None = None
    sweeper_params: Mapping[str, str] = field(default_factory=dict)  # unparsed values by swept key

    def choose_output_directory(self, *, multirun: bool) -> str | None:
        """Return `sweep_dir` if `multirun` is true and `run_dir` if not, falling back to the other.

        The result is None if neither field is set.
        """
        return self.sweep_dir or self.run_dir if multirun else self.run_dir or self.sweep_dir


def parse_hydra_keys(values: Mapping[str, Any]) -> HydraKeys:
    """Return the run mode, output directories and sweep parameters in the Hydra settings `values`.

    Its dotted keys lack the `hydra.` prefix, and may be "mode" (RUN or MULTIRUN), "run.dir", "sweep.dir" and
    "sweeper.params.KEY". Raises `InputError` for any other key or mode.
    """
    sweeper_params = {
        key.removeprefix(_SWEEPER_PARAMS_PREFIX).lstrip("+"): format_override_value(values[key])
        for key in values
        if key.startswith(_SWEEPER_PARAMS_PREFIX)
    }
    for key in values:
        if key not in ("mode", "run.dir", "sweep.dir") and not key.startswith(_SWEEPER_PARAMS_PREFIX):
            raise InputError(
                f"`hydra.{key}` is not supported. Of Hydra's keys, evobatch accepts hydra.run.dir, "
                "hydra.sweep.dir, hydra.mode and hydra.sweeper.params."
            )
    mode = str(values.get("mode", "")).removeprefix("RunMode.").upper()
    if mode not in ("", "RUN", "MULTIRUN"):
        raise InputError(f"hydra.mode={values['mode']}: must be RUN or MULTIRUN.")
    return HydraKeys(
        mode == "MULTIRUN" if mode else None, values.get("run.dir"), values.get("sweep.dir"), sweeper_params
    )
