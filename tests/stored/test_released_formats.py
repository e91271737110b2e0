"""format_1/ to format_3/ hold tiny results of releases 0.1.1, 0.2.0 and 0.3.0, with inputs/ under /data."""

import shutil
from itertools import product
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import evobatch
from evobatch.cli import main
from evobatch.fgm.model import GeometricModel
from evobatch.fgm.orders.inference import build_allele_landscape
from evobatch.fgm.orders.probabilities import compute_diploid_order_probabilities
from evobatch.formats.molecular.newick import parse_newick
from evobatch.report.grids import format_grid_table, iter_grid_items
from evobatch.report.studies import walks
from evobatch.results.results_io import FORMAT_VERSION, migrate_dataset
from tests.cli_helpers import TIMING_VARIABLES

ROOT = Path(__file__).parent
FIXTURES = ROOT / "format_1"
STUDIES = ["genes", "paths", "simulations", "site_fitness", "walks"]
RELEASED = [*product([1], STUDIES), *product([2, 3], [*STUDIES, "codeml", "scan"])]
RELEASED_WITH_SLOW_REPORTS = [
    pytest.param(
        version,
        study,
        marks=[pytest.mark.slow] * (version == 3 or (version == 2 and study not in ("paths", "walks"))),
    )
    for version, study in RELEASED
]
RENAMED = {
    "method": "estimator",
    "is_peak": "is_local_maximum",
    "peak_support": "local_maximum_support",
    "resampled_peak_count": "resampled_local_maximum_count",
}
# Each variable is NaN unless one of these is positive.
MASKED = {
    **dict.fromkeys(["overdominant", "excluded"], ("analysed", "excluded")),
    **dict.fromkeys(["has_hidden_allele", "has_hidden_allele_in_polymorphism"], ("analysed",)),
    "walk_length": ("final_allele_count",),
    "path_divergence": ("viable_orders", "accessible_paths"),
}
# Change maps are not sampled now, and the prior of a change is exact.
CHANGED = ("lrt_sampling_error", "branch_change_prior")


@pytest.fixture
def version():
    return 1


@pytest.fixture
def output_directory(version, study, tmp_path):
    """A copy of a stored run, whose settings name the inputs at their present paths."""
    copy = shutil.copytree(ROOT / f"format_{version}" / study, tmp_path / "old")
    inputs = tmp_path / "inputs"
    for directory in ROOT.glob("format_*/inputs"):
        shutil.copytree(directory, inputs, dirs_exist_ok=True)

    def relocate_inputs(text):
        return text.replace("/data/", f"{inputs}/")

    (copy / "config.yaml").write_text(relocate_inputs((copy / "config.yaml").read_text()))
    with netCDF4.Dataset(copy / "results.nc", "a") as file:
        file.config, file.inputs = relocate_inputs(file.config), relocate_inputs(file.inputs)
    return copy


@pytest.mark.parametrize(("version", "study"), RELEASED)
def test_it_opens_whole(version, study):
    path = ROOT / f"format_{version}" / study / "results.nc"
    plain = xr.load_dataset(path)
    with evobatch.open_results(path) as opened:
        assert (plain.format_version, opened.format_version) == (version, FORMAT_VERSION)
        assert "method" not in opened.variables
        for name, variable in plain.variables.items():
            actual, expected = opened.variables[RENAMED.get(name, name)], variable.values
            if version == 3:
                actual = opened.variables[name]
            elif name in MASKED:
                is_defined = (
                    sum(plain[condition].fillna(0).values for condition in MASKED[name] if condition in plain)
                    > 0
                )
                expected = np.where(is_defined, expected, np.nan)
            elif name == "strongest_hypothesis":
                p_values = plain["hypothesis_p_value"]
                assert (p_values.sel(hypothesis=opened[name]) == p_values.min("hypothesis")).all()
                continue
            elif study in ("walks", "paths") and "probability" in name:
                expected = np.minimum(expected, 1)
            assert actual.equals(xr.Variable(actual.dims, expected)), name
        assert opened.findings == plain.findings


@pytest.mark.parametrize(("version", "study"), RELEASED_WITH_SLOW_REPORTS)
def test_it_is_reported_on_and_drawn(output_directory):
    before = (output_directory / "results.nc").read_bytes()
    assert main(["report", str(output_directory)]) == 0
    assert "<img" in (output_directory / "report.html").read_text()
    assert (output_directory / "results.nc").read_bytes() == before
    plain = xr.load_dataset(output_directory / "results.nc").isel(
        dimensions=0, population_ploidy=-1, missing_dims="ignore"
    )
    assert evobatch.draw(plain, evobatch.figure_names(plain)[-1]).axes


def test_migration_masks_each_grid_point_lazily():
    with evobatch.open_results(ROOT / "format_2" / "walks") as results:
        assert not results["overdominant"].variable._in_memory
        shares = results["overdominant"].sel(population_ploidy=2).mean("replicate")
        assert shares.values.tolist() == pytest.approx([4 / 6, 2 / 5])
        assert results["overdominant"][1, 1, [4, 0]].equals(results["overdominant"].load()[1, 1, [4, 0]])


def test_migration_selects_the_hypothesis_with_the_smallest_p_value():
    stored = xr.load_dataset(ROOT / "format_2" / "scan" / "results.nc")
    stored["strongest_hypothesis"][:] = "bw"
    stored["hypothesis_p_value"][:] = 0.5
    stored["hypothesis_p_value"][0, 0].loc["rcw"] = 0.01
    first, *others = migrate_dataset(stored)["strongest_hypothesis"].values.ravel()
    assert (first, set(others)) == ("rcw", {"bw"})


def test_grid_tables_give_the_count_behind_each_share():
    with evobatch.open_results(ROOT / "format_2" / "walks") as results:
        measures, swept = walks.compute_grid_measures(results), ["dimensions", "population_ploidy"]
        *_, table = iter_grid_items(measures, swept)
        assert table.rows["Share of walks with overdominance, n"].tolist()[1::2] == [6, 5]
        assert "0.4 (n=5)" in format_grid_table(measures, swept)[-1]


def test_migration_does_not_count_a_plateau_as_peaks():
    with evobatch.open_results(ROOT / "format_2" / "paths") as results:
        maxima = results.set_index(genotype="genotype_name").sel(genotype=["010", "100", "101", "000"])
        assert maxima["is_local_maximum"].values.tolist() == [True, True, True, False]
        np.testing.assert_array_equal(maxima["is_peak"], [1, np.nan, np.nan, 0])
        np.testing.assert_array_equal(maxima["is_plateau"], [0, np.nan, np.nan, 0])


def sort_change_maps(dataset):
    """Return a canonical order of the change maps, since equally probable ones can come in either order."""
    return np.lexsort(dataset.map_changes.values)


def compute_tree_lengths(trees):
    """Return the total branch length of each Newick string in the array `trees`."""
    return trees.copy(data=np.vectorize(lambda text: parse_newick(text).branch_lengths.sum())(trees))


@pytest.mark.parametrize("study", [study for study in STUDIES if study != "walks"])
@pytest.mark.slow
def test_it_is_repeated(output_directory, tmp_path):
    settings = {"executor": "serial", "report": False}
    with (
        evobatch.open_results(output_directory) as old,
        evobatch.run(output_directory / "results.nc", settings, output=tmp_path / "new") as new,
    ):
        for name in set(old.data_vars) - {*TIMING_VARIABLES, "notes", "standard_error", *CHANGED}:
            actual, expected = (
                compute_tree_lengths(version_data[name]) if name == "fitted_tree" else version_data[name]
                for version_data in (new, old)
            )
            if "map" in actual.dims:
                actual, expected = (
                    actual.isel(map=sort_change_maps(new)),
                    expected.isel(map=sort_change_maps(old)),
                )
                actual, expected = (
                    version_data.drop_vars("map", errors="ignore") for version_data in (actual, expected)
                )
            if name == "estimate" and "standard_error" in old:
                # On these tiny genes' flat ridges, a fit may stop anywhere within a tenth of an error.
                actual = actual.where(~(abs(actual - expected) < old.standard_error / 10), expected)
            # A tree's length follows omega2 along that ridge.
            relative_tolerance = {"log_likelihood": 0.0, "fitted_tree": 0.06}.get(name, 1e-2)
            xr.testing.assert_allclose(actual, expected, rtol=relative_tolerance, atol=2e-2)


@pytest.mark.parametrize("study", ["walks"])
def test_its_walks_are_drawn_anew_but_their_orders_are_inferred_alike(output_directory, tmp_path):
    """That release used its random numbers in another way."""
    settings = {"executor": "serial", "report": False}
    with (
        evobatch.open_results(output_directory) as old,
        evobatch.run(output_directory / "results.nc", settings, output=tmp_path / "new") as new,
    ):
        assert set(old.data_vars) <= set(new.data_vars)
        xr.testing.assert_allclose(new.mean_fitness.sel(generation=0), old.mean_fitness.sel(generation=0))
        stored = old.sel(dimensions=3).dropna("walk", subset=["t5"])
        assert stored.sizes["walk"]
        model = GeometricModel(3, 2.0, 0, 1.0, 2.0, 0, 0.5, 1.0, 1e-4, 500, 2, 1500)
        for walk, method in product(range(stored.sizes["walk"]), ("fa", "pa")):
            expected = stored.isel(walk=walk).sel(estimator=method)
            log_fitness = build_allele_landscape(
                model, np.ascontiguousarray(expected.mutation_vector, float)
            )[1]
            actual = compute_diploid_order_probabilities(log_fitness, method=method, population_size=500)
            assert actual == pytest.approx(expected.order_probability.values, abs=1e-6)


@pytest.mark.parametrize(("version", "study"), RELEASED)
def test_its_output_directory_counts_as_finished(output_directory):
    before = (output_directory / "results.nc").read_bytes()
    with (
        pytest.warns(UserWarning, match="another build"),
        evobatch.run(output_directory / "config.yaml", {"report": False}, output=output_directory) as results,
    ):
        assert results.format_version == FORMAT_VERSION
    assert (output_directory / "results.nc").read_bytes() == before


def test_an_estimator_is_selected_by_keyword():
    with evobatch.open_results(FIXTURES / "walks") as results:
        assert results.effective_paths.sel(estimator="pa", dimensions=2).dims == ("walk",)


def test_a_simulation_starts_from_an_old_fit(tmp_path):
    settings = {"fit": FIXTURES / "genes", "generator": "pgbsm_null", "sites": 20, "report": False}
    with evobatch.run("simulate", settings, output=tmp_path) as simulated:
        fitted = xr.load_dataset(FIXTURES / "genes" / "results.nc").estimate.sel(model="pgbsm_null")
        assert simulated.generating_value.sel(generating_parameter="kappa") == fitted.sel(parameter="kappa")


@pytest.mark.parametrize("study", ["genes"])
def test_a_later_format_is_refused_everywhere(output_directory, tmp_path, capsys):
    with netCDF4.Dataset(output_directory / "results.nc", "a") as file:
        file.format_version = FORMAT_VERSION + 1
    for arguments in (
        ["report", str(output_directory)],
        [f"experiment={output_directory}/results.nc"],
        [f"experiment={output_directory}/config.yaml", f"output={output_directory}"],
        ["experiment=simulate", f"fit={output_directory}", f"output={tmp_path}/simulated"],
    ):
        assert main(arguments) == 2
        assert "Upgrade evobatch" in capsys.readouterr().err
    with pytest.raises(evobatch.InputError, match="Upgrade evobatch"):
        evobatch.draw(xr.load_dataset(output_directory / "results.nc"), "tree")
