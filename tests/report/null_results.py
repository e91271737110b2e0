"""Small inputs with no signal, and helpers that run a study and render its report."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

import evobatch
from evobatch import launcher
from evobatch.cli import main
from evobatch.report.catalogue import build_report_items
from evobatch.report.items import ReportTable

TAXA = "abcdefgh"
GENE_COUNT, CODON_COUNT = 12, 20
TREE = "(((a:.1,b:.1):.1,(c:.1,d:.1):.1):.1,((e:.1,f:.1):.1,(g:.1,h:.1):.1):.1);"
CODONS = ["GCT", "GCC", "AAA", "AAG", "GAT", "GAA", "TTT", "CTG", "ATT", "GTT", "TCT", "ACT"]
SCAN_COMMAND = "experiment=pgbsm fit_genes=significant tree=tree.nwk"
EXIT_INCOMPLETE = 3


def write_inputs(directory):
    """Write genes whose substitutions are independent of the traits, and landscapes with no uphill path."""
    (directory / "genes").mkdir()
    generator = np.random.default_rng(1)
    for index in range(GENE_COUNT):
        ancestor = generator.choice(CODONS, CODON_COUNT)
        shape = (len(TAXA), CODON_COUNT)
        rows = np.where(generator.random(shape) < 0.12, generator.choice(CODONS, shape), ancestor)
        records = (f">{taxon}\n{''.join(row)}\n" for taxon, row in zip(TAXA, rows, strict=True))
        (directory / "genes" / f"g{index:02}.fa").write_text("".join(records))
    traits = {"habitat": "xyxxyxyx", "diet": "ppqpppqp"}
    for name, columns in (("one_trait", ["habitat"]), ("two_traits", list(traits))):
        rows = [("taxon", *columns), *zip(TAXA, *(traits[column] for column in columns), strict=True)]
        (directory / f"{name}.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    (directory / "tree.nwk").write_text(TREE)
    (directory / "valley.csv").write_text("genotype,fitness\n00,2\n01,1\n10,1\n11,3\n")
    (directory / "flat.csv").write_text("genotype,fitness\n00,1\n01,1\n10,1\n11,1\n")


def run_study(command, output_directory, expected_exit_code=0):
    """Run `command` in process, and return its results."""
    assert main([*command.split(), "executor=serial", f"output={output_directory}"]) == expected_exit_code
    log = (output_directory / "run.log").read_text()
    assert "report failed" not in log, log
    return xr.load_dataset(output_directory / "results.nc")


def raise_task_error(*arguments):
    """Raise `RuntimeError` for any `arguments`, as a replacement for a task's function."""
    raise RuntimeError("injected task failure")


def inject_failures(monkeypatch, *, point_count=None, label_prefix=""):
    """Fail each task whose label starts with `label_prefix`, at the first `point_count` grid points."""
    open_studies = launcher.open_studies

    def wrap_rounds(rounds):
        return lambda results: (
            [
                replace(task, function=raise_task_error) if task.label.startswith(label_prefix) else task
                for task in tasks
            ]
            for tasks in rounds(results)
        )

    def open_failing_studies(experiment):
        studies = open_studies(experiment)
        for study in studies[:point_count]:
            study.iter_task_rounds = wrap_rounds(study.iter_task_rounds)
        return studies

    monkeypatch.setattr(launcher, "open_studies", open_failing_studies)


def get_tables(results):
    """Return the rows of each report table of the dataset `results`, keyed by title."""
    return {item.title: item.rows for item in build_report_items(results) if isinstance(item, ReportTable)}


def draw_grid_points(results):
    """Draw every figure of each point of a one-dimensional grid, and return the names by point."""
    (dimension,) = json.loads(results.attrs["grid"])
    points = [results.isel({dimension: index}) for index in range(results.sizes[dimension])]
    names = [evobatch.figure_names(point) for point in points]
    for point, point_names in zip(points, names, strict=True):
        assert all(evobatch.draw(point, name).axes for name in point_names)
    return names
