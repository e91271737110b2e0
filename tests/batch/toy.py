"""A minimal study whose tasks can be configured to fail."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from evobatch.config.experiment import Experiment, RunSettings
from evobatch.config.settings import StudySettings
from evobatch.study_interface import Study, StudySummary, Task, TaskFailure, VariableSchema


def run_toy_task(name, width, control_directory):
    """Return the block of the item `name`, with `width` columns, and log the call in `control_directory`.

    A file there that is named after the task specifies a fault: "die once", "die", "hang" or "raise".
    """
    with Path(control_directory, "calls").open("a") as call_log:
        call_log.write(f"{name}\n")
    fault = Path(control_directory, name).read_text() if Path(control_directory, name).exists() else ""
    if fault == "die once":
        Path(control_directory, name).unlink()
    if fault.startswith("die"):
        os._exit(1)
    if fault == "hang":
        time.sleep(600)
    if fault == "raise":
        raise ZeroDivisionError("injected fault")
    return {
        "item": [name],
        "length": [len(name)],
        "even": [width % 2 == 0],
        "row": np.arange(width)[None] + 0.5,
    }


class ToySettings(StudySettings):
    control_directory: str
    names: list[str] = ["a", "bb", "ccc"]  # noqa: RUF012
    width: int = 2

    def open_study(self):
        return ToyStudy(self)


class ToyStudy(Study):
    variables = {  # noqa: RUF012
        "item": VariableSchema(("item",), "str", "Name"),
        "length": VariableSchema(("item",), "int32", "Length of the name"),
        "even": VariableSchema(("item",), "bool", "Whether the width is even"),
        "row": VariableSchema(("item", "column"), "float64", "Numbers"),
    }
    row_dimensions = frozenset({"item"})

    def __init__(self, settings):
        self.settings = settings

    def get_input_digests(self):
        version = Path(self.settings.control_directory, "version")
        return {"input.txt": version.read_text()} if version.exists() else {}

    def describe_plan(self):
        return ["A toy."]

    def iter_task_rounds(self, results):
        settings = self.settings
        yield [
            Task(
                name,
                run_toy_task,
                partial(tuple, (name, settings.width, settings.control_directory)),
                len(name),
            )
            for name in settings.names
        ]

    def iter_blocks(self, results):
        for name in self.settings.names:
            yield {"item": [name]} if isinstance(results[name], TaskFailure) else results[name]

    def summarise(self, dataset):
        table = pd.DataFrame({"item": dataset["item"].values, "length": dataset["length"].values})
        return StudySummary(
            {"summary.csv": [table]}, [f"{dataset['length'].dtype} {dict(dataset['row'].sizes)}"]
        )


def make_toy_experiment(directory, *, executor=None, sweep=None, collect=False, **settings):
    """Return a toy experiment that is controlled by files in `directory` and writes to its `out`.

    `sweep` is a key and its values. `executor` and `collect` are run settings; `settings` are study settings.
    """
    key, values = sweep or ("seed", [1])
    points = [ToySettings(control_directory=str(directory), **settings, **{key: value}) for value in values]
    run_settings = RunSettings(
        output=directory / "out",
        executor=executor or {"name": "serial"},
        workers=2,
        collect=collect,
        report=False,
    )
    labels = [value if isinstance(value, int) else str(value) for value in values]
    return Experiment("toy", "toy", {key: labels} if sweep else {}, points, run_settings)


def pop_recorded_calls(directory):
    """Return the names of the tasks that were logged in `directory`, and clear the log."""
    call_log = directory / "calls"
    names = call_log.read_text().split() if call_log.exists() else []
    call_log.unlink(missing_ok=True)
    return names
