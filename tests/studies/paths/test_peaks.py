"""Strict peaks, plateaus, dead ends, probability bounds and the messages about blank cells."""

from itertools import product

import pandas as pd
import pytest
import xarray as xr

from evobatch.errors import InputError
from evobatch.report.studies.paths import iter_report_items

PLATEAU_TABLE = (
    "genotype,fitness,error\n000,1,0\n100,1.2,0\n010,1.5,0.01\n001,0.9,0\n"
    "110,1.1,0\n101,1.2,0\n011,0.8,0\n111,0.7,0\n"
)


def load_report_items(results):
    """Return the report items of the run that gave `results`, by title."""
    return {
        item.title: item
        for item in iter_report_items(xr.load_dataset(results.output_directory / "results.nc"))
    }


def test_plateaus_are_counted_separately_from_strict_peaks(run_paths):
    results = run_paths(PLATEAU_TABLE, "resamples=3")
    assert results["genotype_name"][results["is_peak"]].values.tolist() == ["010"]
    assert results["genotype_name"][results["is_plateau"]].values.tolist() == ["100", "101"]
    assert results["resampled_peak_count"].values.tolist() == [1, 1, 1]
    assert (results["peak_support"] == results["is_peak"]).all()
    summary = pd.read_csv(results.output_directory / "summary.csv").iloc[0]
    assert (summary["peak_count"], summary["plateau_genotypes"]) == (1, 2)
    for name, expected in (("peaks.csv", [0.5]), ("plateaus.csv", [0.5, 0])):
        assert pd.read_csv(results.output_directory / name)["end_probability"].tolist() == expected
    assert "has 1 strict local peak " in results.findings
    (axes,) = load_report_items(results)["Where walks end"].draw_figure().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["010 (1.5)", "2 on plateaus"]
    assert [bar.get_width() for bar in axes.patches[:2]] == [0.5, 0.5]


def test_a_flat_landscape_has_no_peak_and_no_path_divergence(run_paths):
    results = run_paths("genotype,fitness\n00,1.5\n10,1.5\n01,1.5\n11,1.5\n")
    assert not results["is_peak"].any()
    assert results["path_divergence"].isnull().all()
    assert "The highest peaks" not in load_report_items(results)
    assert load_report_items(results)["Where walks end"].draw_figure().axes


def test_bakerlee_has_23_strict_peaks(run_paths, real_data):
    results = run_paths(real_data / "landscapes" / "Bakerlee2022_hap_YPDA.csv.gz", "ancestor='0000000010'")
    assert (results["is_peak"].sum(), results["is_plateau"].sum()) == (23, 624)


@pytest.mark.parametrize(("fitness", "has_dead_end"), [(1.2, False), (0.5, False), (3.0, True)])
def test_the_caption_mentions_a_dead_end_only_if_there_is_one(run_paths, fitness, has_dead_end):
    results = run_paths(f"genotype,fitness\n00,1\n10,1.1\n01,{fitness}\n11,2\n")
    assert ("dead end" in load_report_items(results)["Accessible orders"].caption) == has_dead_end


def test_no_probability_exceeds_one(run_paths):
    rows = [f"{''.join(alleles)},{1.5 + alleles.count('1')}" for alleles in product("01", repeat=9)]
    results = run_paths("\n".join(["genotype,fitness", *rows]))
    assert max(results[name].max() for name in results.data_vars if "probability" in name) == 1


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("wt,\nA1G,1.1\nE2K,1.3\nA1G+E2K,1.4", "row 2: column fitness is blank or NA for the ancestor, wt"),
        (",1.0\n,1.1\n,1.3\n,1.4", "column mutations is empty in all 4 rows"),
    ],
)
def test_errors_identify_blank_cells(run_paths, table, expected):
    with pytest.raises(InputError, match=expected):
        run_paths(f"mutations,fitness\n{table}\n")
