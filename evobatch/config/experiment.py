"""A validated experiment: what to compute at each grid point, and how to run it."""

import json
import math
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from evobatch.config.dotted_keys import flatten_config
from evobatch.config.settings import SettingsSection, StudySettings

SAMPLE_DIMENSION = "sample"  # along which settings are drawn at random
_ADDRESS_DESCRIPTION = "HOST:PORT of a cluster's head, or auto; for a job, http://HOST:8265"


class SerialExecutor(SettingsSection):
    """Settings of `executor=serial`, which runs all tasks in the driver process."""

    name: Literal["serial"]


class RayExecutor(SettingsSection):
    """Settings that all executors based on Ray share."""

    retries: int = Field(3, ge=0, le=100, description="Times that a task is run again after its worker dies")
    time_limit: float | None = Field(None, gt=0, description="Seconds after which a task is given up")
    wait: float = Field(60, gt=0, description="Seconds to wait for Ray, or for a free CPU, before giving up")


class LocalExecutor(RayExecutor):
    """Settings of `executor=local`, which starts a private Ray instance on this machine."""

    name: Literal["local"]
    min_seconds: float = Field(
        8, ge=0, description="Work estimated at fewer CPU seconds runs without Ray; 0 sends all work to Ray"
    )


class ClusterExecutor(RayExecutor):
    """Settings of `executor=cluster`, which connects the driver to a running Ray cluster."""

    name: Literal["cluster"]
    address: str = Field(
        pattern=r"^(auto|(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5})$",
        description=_ADDRESS_DESCRIPTION,
    )


class JobExecutor(RayExecutor):
    """Settings of `executor=job`, which submits the entire run to a cluster through Ray Jobs."""

    name: Literal["job"]
    address: str = Field(pattern=r"^https?://[^\s@]+$", description=_ADDRESS_DESCRIPTION)
    follow: bool = Field(True, description="Show the job's log until it ends; false submits and returns")
    send_inputs: bool = Field(
        True, description="Send the input files; false takes their paths as the cluster's"
    )
    cancel: bool = Field(False, description="Stop the job that is writing to `output`")


class RunSettings(SettingsSection):
    """Settings that cannot change a result."""

    output: Path | None = Field(None, description="Result folder; by default a new one under outputs/")
    workers: int | None = Field(
        None, ge=1, le=100_000, description="Number of Ray actors; by default the usable cores"
    )
    executor: Annotated[
        SerialExecutor | LocalExecutor | ClusterExecutor | JobExecutor, Field(discriminator="name")
    ]
    check: bool = Field(False, description="Check every input, print the plan, and compute nothing")
    collect: bool = Field(False, description="Write the results so far of the unfinished run in `output`")
    report: bool = Field(True, description="Write report.html")


@dataclass(frozen=True)
class RerunSource:
    """The stored run that an experiment's settings were read from."""

    path: str
    input_digests: dict[str, str]  # SHA-256 by path
    is_exact: bool  # whether no study setting was overridden
    stream_change: str  # why the same seed now gives different results, or ""


@dataclass(frozen=True)
class Experiment:
    """The validated study settings of every grid point, and the run settings. No sweep means one point."""

    name: str
    study_name: str
    grid_axes: dict[str, list[Any]]  # labels by swept key
    grid_points: list[StudySettings]  # the last axis varies fastest
    run_settings: RunSettings
    rerun_source: RerunSource | None = None
    # The text of each interval by dotted key, if the last axis is SAMPLE_DIMENSION and each draw is a point.
    intervals: dict[str, str] = field(default_factory=dict)

    def list_dimension_names(self) -> list[str]:
        """Return the results' dimension name for each swept key, in axis order, with "_" in place of "."."""
        return [to_dimension_name(key) for key in self.grid_axes]

    def list_point_labels(self) -> list[dict[str, Any]]:
        """Return, in the order of `grid_points`, each point's coordinate label by dimension name.

        Without a grid the result is `[{}]`. A point that was sampled from `intervals` also has its sampled
        values, by key with "_" for ".", and its "sample_seed" unless `seed` is swept.
        """
        point_labels = [
            dict(zip(self.list_dimension_names(), labels, strict=True))
            for labels in product(*self.grid_axes.values())
        ]
        for labels, point in zip(point_labels, self.grid_points, strict=True) if self.intervals else ():
            values = dict(flatten_config(point.model_dump(by_alias=True)))
            labels |= {to_dimension_name(key): values.get(key, math.nan) for key in self.intervals}
            labels |= {} if "seed" in self.grid_axes else {"sample_seed": point.seed}
        return point_labels

    def to_resolved_config(self, input_root: str = "") -> dict[str, Any]:
        """Return all settings that determine the results, as an experiment config that reproduces them.

        `input_root` is prepended to the absolute path of each input, for inputs that were copied elsewhere.
        The config is a nested, JSON-compatible dict with "study" and the study's settings. For a grid, its
        "grid" entry has the labels by swept key ("axes") and each point's differing settings ("points"), and
        any `intervals`."""
        dumps = [point.model_dump(by_alias=True) for point in self.grid_points]
        points: list[dict[str, Any]] = json.loads(
            json.dumps(dumps, default=lambda path: f"{input_root}{path}")
        )
        if not self.grid_axes:
            return {"study": self.study_name, **points[0]}
        shared_settings = {
            key: value
            for key, value in points[0].items()
            if all(other_point[key] == value for other_point in points)
        }
        point_settings = [
            {key: value for key, value in point.items() if key not in shared_settings} for point in points
        ]
        return {
            "study": self.study_name,
            **shared_settings,
            "grid": {"axes": self.grid_axes, "points": point_settings}
            | ({"intervals": self.intervals} if self.intervals else {}),
        }


def to_dimension_name(swept_key: str) -> str:
    """Return the dataset dimension for the dotted `swept_key`: `mutation.mean` gives `mutation_mean`."""
    return swept_key.replace(".", "_")
