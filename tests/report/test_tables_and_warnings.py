"""How a page shows sites, p-values, estimates and warnings."""

import io
import json

import pandas as pd
import pytest
import xarray as xr

import evobatch
from evobatch.codon.significance import format_p_value
from evobatch.report.catalogue import (
    build_report_introduction,
    build_report_items,
    collect_findings,
    collect_warnings,
)
from evobatch.report.genes.site_descriptions import SITE_PATTERNS, format_residue_counts
from evobatch.report.items import ReportTable
from evobatch.report.tables import build_table_section
from evobatch.studies.common.gene_notes import describe_failures
from tests.cli_helpers import PROJECT_ROOT


@pytest.fixture(scope="module")
def results(scan_directory):
    return xr.load_dataset(scan_directory / "results.nc")


@pytest.fixture(scope="module")
def gene_tables(results):
    items = build_report_items(results.sel(gene="short"))
    return {item.title: item for item in items if isinstance(item, ReportTable)}


def test_discovered_sites_have_a_pattern_and_no_unrelated_posterior(gene_tables):
    sites = gene_tables["Discovered sites"].rows
    assert set(sites["pattern"]) <= set(SITE_PATTERNS.values())
    assert not {"class", "posterior"} & set(sites)
    assert sites["amino acids, by habitat"].str.fullmatch(r"cave: \w×\d.*; surface: \w×\d.*").all()


def test_a_state_that_looks_like_a_count_is_unchanged():
    summary = "C3: A50 S1; C4: S17; a: B1:"
    assert format_residue_counts(summary, {"C3", "C4", "a: B1"}) == "C3: A×50, S×1; C4: S×17; a: B1: no data"


def test_the_legend_names_the_trait(results):
    labels = [text.get_text() for text in evobatch.draw(results.sel(gene="flat"), "tree").legends[0].texts]
    assert " habitat: cave (n = 7)" in labels


def test_a_codeml_page_does_not_mention_a_trait():
    with evobatch.open_results(PROJECT_ROOT / "tests" / "stored" / "format_3" / "codeml") as dataset:
        captions = [item.caption for item in build_report_items(dataset)]
        text = " ".join([*build_report_introduction(dataset).caveats, *captions])
    assert "log-likelihood" in text and "trait" not in text


def test_estimates_are_downloaded_as_numbers(results, gene_tables):
    csv_text = build_table_section(gene_tables["Estimates"])["data"]["csv"]
    table = pd.read_csv(io.StringIO(csv_text), index_col="parameter")
    expected = results["estimate"].sel(gene="short", model="pgbsm").to_series().dropna()
    assert table["pgbsm"].dropna().to_dict() == pytest.approx(expected.to_dict())
    assert table["pgbsm_se"].dtype == float and table["pgbsm_on_bound"].dtype == bool


def test_a_p_value_at_the_floor_is_shown_as_a_bound():
    rows = pd.DataFrame({"gene": ["a", "b"], "p-value": [0.001, 0.002]})
    section = build_table_section(ReportTable("", "", rows, p_value_floor=0.001))
    assert section["rows"] == [("a", "≤ 0.001"), ("b", "0.002")]
    assert "≤" in section["caption"] and "≤" not in section["data"]["csv"]
    assert [format_p_value(p_value, 999) for p_value in rows["p-value"]] == ["p ≤ 0.001", "p = 0.002"]
    assert format_p_value(1.0, 0) == "p = 1"


def test_failed_genes_share_one_warning():
    summary = pd.DataFrame({"gene": list("abcdefg"), "status": ["ok", "rare.", *["common."] * 5]})
    assert describe_failures(summary) == [
        "6 genes were not analysed, and summary.csv gives each reason. For c, d, e and 2 more: common."
    ]
    assert describe_failures(summary.head(2)) == ["b was not analysed: rare."]


def test_a_warning_of_several_grid_points_is_shown_once():
    dataset = xr.Dataset(attrs={"warnings": json.dumps(["[a=1] Same.", "[a=1] Other.", "[a=2] Same."])})
    assert collect_warnings(dataset) == ["[2 points] Same.", "[a=1] Other."]


def test_a_finding_of_every_grid_point_is_shown_once():
    findings = ["[a=1] Same.", "[a=2] Same.", "[a=3] Same.", "[a=1] Partly.", "[a=3] Partly."]
    dataset = xr.Dataset(
        coords={"a": [1, 2, 3]}, attrs={"study": "paths", "grid": '["a"]', "findings": json.dumps(findings)}
    )
    assert collect_findings(dataset)[1:] == ["[a=1] Partly.", "[a=3] Partly.", "[every run] Same."]
