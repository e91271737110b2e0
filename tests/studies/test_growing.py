"""A finished run can gain replicates or genes, and a plan estimates its memory and disk."""

import pickle
import shutil

import pytest

from evobatch.batch.running import pools
from evobatch.cli import main
from evobatch.config.grid import load_experiment
from evobatch.fgm.simulation.population import allocate_population
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.walks.model import build_model
from tests.cli_helpers import SMALL_WALK_ARGUMENTS, assert_same_results, load_results


@pytest.fixture
def task_arguments(monkeypatch):
    """The arguments of each task that runs."""
    calls, run_call = [], pools.run_pickled_call

    def record_call(number, call):
        calls.append(pickle.loads(call)[1])
        return run_call(number, call)

    monkeypatch.setattr(pools, "run_pickled_call", record_call)
    return calls


def run_cli(output, *arguments, expected_exit_code=0):
    assert main([*arguments, "executor=serial", "report=false", f"output={output}"]) == expected_exit_code


@pytest.mark.parametrize("overrides", [[], ["top_up.walks=8"], ["-m", "dimensions=2,3"]])
def test_more_walks_equal_one_run_and_only_they_are_computed(tmp_path, task_arguments, overrides):
    run_cli(tmp_path / "fresh", *SMALL_WALK_ARGUMENTS, *overrides, "replicates=70")
    run_cli(tmp_path / "grown", *SMALL_WALK_ARGUMENTS, *overrides, "replicates=20")
    run_cli(tmp_path / "grown", *SMALL_WALK_ARGUMENTS, *overrides, "replicates=45")
    task_arguments.clear()
    run_cli(tmp_path / "grown", *SMALL_WALK_ARGUMENTS, *overrides, "replicates=70")
    assert min(first for *_, first, _ in task_arguments) == 45
    assert_same_results(tmp_path / "fresh", tmp_path / "grown")
    assert (tmp_path / "fresh/config.yaml").read_text() == (tmp_path / "grown/config.yaml").read_text()


def test_an_interrupted_extension_loses_nothing(tmp_path, monkeypatch, task_arguments):
    def interrupt(*_):
        raise KeyboardInterrupt

    run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=20")
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.name != "run.log"}
    with monkeypatch.context() as patch:
        patch.setattr("evobatch.batch.storage.netcdf.add_attributes", interrupt)
        run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=30", expected_exit_code=130)
    assert all(path.read_bytes() == before[path] for path in before)
    task_arguments.clear()
    run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=30")
    assert not task_arguments
    assert load_results(tmp_path).sizes["replicate"] == 30


def test_results_are_never_overwritten_by_less_or_from_nothing(tmp_path, capsys):
    run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=20")
    run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=10", expected_exit_code=2)
    (tmp_path / "tasks.zip").unlink()
    run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=30", expected_exit_code=2)
    assert "tasks.zip is gone" in capsys.readouterr().err
    run_cli(tmp_path, *SMALL_WALK_ARGUMENTS, "replicates=20")


@pytest.mark.parametrize(
    "overrides", ["mutation.rate=1e-7", "mutation.rate=1e-4", "mutation.rate=1e-2 dimensions=30"]
)
def test_the_memory_estimate_of_a_walk_covers_all_its_allocations(overrides):
    settings = load_experiment(["experiment=fgm2d", *overrides.split()]).grid_points[0]
    allocated_bytes = sum(array.nbytes for array in allocate_population(build_model(settings.model_dump())))
    assert (
        allocated_bytes
        <= settings.estimate_history_bytes(settings.generations, settings.mutation_supply)
        < 1.1 * allocated_bytes
    )


def test_too_many_records_are_refused_at_once(tmp_path, capsys):
    huge = ["replicates=1e8", "generations=1e6", "record_every=1", "check=true"]
    run_cli(tmp_path, "experiment=fgm2d", *huge, expected_exit_code=2)
    assert "TB of disk" in capsys.readouterr().err


def test_the_plan_knows_the_disk_within_a_factor_of_three(tmp_path):
    arguments = [*SMALL_WALK_ARGUMENTS, "replicates=600"]
    run_cli(tmp_path, *arguments)
    expected = load_experiment(arguments).grid_points[0].open_study().estimate_cost().disk_bytes
    assert 1 / 3 < sum(path.stat().st_size for path in tmp_path.iterdir()) / expected < 3


@pytest.fixture
def scan(tmp_path):
    """The arguments of a scan, and a function that writes a slice of the example gene as a further gene."""
    records = [record.split() for record in (EXAMPLE_DIRECTORY / "gene.fasta").read_text().split(">")[1:]]
    (tmp_path / "genes").mkdir()

    def write_gene(name, start):
        rows = (f">{taxon}\n{''.join(lines)[start : start + 90]}\n" for taxon, *lines in records)
        (tmp_path / "genes" / f"{name}.fa").write_text("".join(rows))

    write_gene("b", 0)
    shutil.copy(EXAMPLE_DIRECTORY / "species.nwk", tmp_path)
    files = [
        f"alignment={tmp_path}/genes",
        f"tree={tmp_path}/species.nwk",
        f"phenotypes={EXAMPLE_DIRECTORY}/traits.csv",
    ]
    return ["experiment=pgbsm", "fit_genes=significant", *files, "significance=0.001"], write_gene


def test_a_scan_computes_only_the_genes_that_are_added_or_changed(tmp_path, scan, task_arguments, capsys):
    arguments, write_gene = scan
    (tmp_path / "genes" / "c.fa").write_text(">broken")
    run_cli(tmp_path / "grown", *arguments)
    write_gene("a", 90)
    write_gene("c", 180)
    task_arguments.clear()
    run_cli(tmp_path / "grown", *arguments)
    assert sorted(job.seed_components[1] for *_, job in task_arguments) == ["a", "c"]
    run_cli(tmp_path / "fresh", *arguments)
    assert_same_results(tmp_path / "fresh", tmp_path / "grown")

    (tmp_path / "genes" / "a.fa").unlink()
    run_cli(tmp_path / "grown", *arguments, expected_exit_code=2)
    assert "a.fa was taken away" in capsys.readouterr().err
    write_gene("a", 90)
    (tmp_path / "species.nwk").write_text((EXAMPLE_DIRECTORY / "species.nwk").read_text() + "\n")
    run_cli(tmp_path / "grown", *arguments, expected_exit_code=2)


@pytest.mark.parametrize(("stop_after", "redone"), [(1, 0), (10**6, 1)])
def test_more_simulations_rerun_only_the_tests_that_reached_the_old_limit(
    tmp_path, scan, task_arguments, stop_after, redone
):
    arguments = [*scan[0], f"stop_after={stop_after}"]
    run_cli(tmp_path / "grown", *arguments, "replicates=10000")
    task_arguments.clear()
    run_cli(tmp_path / "grown", *arguments, "replicates=10500")
    assert sum(bool(job.trait_test_options) for *_, job in task_arguments) == redone
    run_cli(tmp_path / "fresh", *arguments, "replicates=10500")
    assert_same_results(tmp_path / "fresh", tmp_path / "grown")


@pytest.mark.slow
def test_a_bootstrap_gains_replicates(tmp_path, scan):
    arguments = [*scan[0], "fit_genes=all", "models=[m0,m3]", "calibration=bootstrap"]
    run_cli(tmp_path / "grown", *arguments, "replicates=7")
    run_cli(tmp_path / "grown", *arguments, "replicates=12")
    run_cli(tmp_path / "fresh", *arguments, "replicates=12")
    assert_same_results(tmp_path / "fresh", tmp_path / "grown")
    assert load_results(tmp_path / "grown").calibration_replicates.item() == 12


def test_simulated_alignments_are_added_to(tmp_path, task_arguments):
    arguments = ["experiment=simulate", f"tree={EXAMPLE_DIRECTORY}/species.nwk", "sites=10", "affected=0"]
    run_cli(tmp_path, *arguments, "replicates=10")
    task_arguments.clear()
    run_cli(tmp_path, *arguments, "replicates=11")
    assert len(task_arguments) == 1
    assert len(list((tmp_path / "alignments").iterdir())) == 11


def test_a_gene_too_large_for_the_machine_is_refused(tmp_path, scan, monkeypatch, capsys):
    (tmp_path / "genes" / "huge.fa").write_bytes(b"A" * 2000 * 5000 * 3)
    monkeypatch.setattr("evobatch.batch.budget.get_usable_memory", lambda: 8e9)
    run_cli(tmp_path / "out", *scan[0], "check=true", expected_exit_code=2)
    assert "GB of memory; there is 8 GB" in capsys.readouterr().err
