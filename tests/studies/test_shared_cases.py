"""Files rebuilt after public reports give the results of their clean twins, or a clear refusal."""

import pytest
import xarray as xr

from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.launcher import launch_experiment

CAUSE_BY_REFUSED_CASE = {
    "genus-and-species-columns": "not in the trait table: Alpa_duo.*Brex_vora",
    "nexus-trait-matrix": "is a NEXUS matrix",
    "simmap-tree": "SIMMAP",
}
TWIN_CASES = [
    *("ancestor-in-other-case", "background-label-as-change", "data-row-taken-as-header"),
    *("dots-for-ancestral-letters", "enrich2-annotated-variants", "enrich2-stacked-header"),
    *(
        "enrich2-wt-and-sy-rows",
        "excel-workbook",
        "hash-in-tip-names",
        "open-tree-tip-ids",
        "prank-node-names",
    ),
    *("ucsc-exon-fasta", "unchanged-residue-as-mutation", "windows-encoded-table", "wrong-fitness-column"),
]
# The trait test suffices for these, so no model is fitted.
TRAIT_TABLE_CASES = ("data-row-taken-as-header", "excel-workbook", "windows-encoded-table")
COMPARED_VARIABLES = ("accessible_paths", "effective_paths", "fitness", "log_likelihood", "p_value")
M0_ARGUMENTS = "experiment=pgbsm models=m0 codon_frequencies=f3x4 tree=gene.tree"

pytestmark = pytest.mark.slow


@pytest.fixture
def run_case(shared_cases, tmp_path_factory, monkeypatch):
    """A function that runs arguments, or a file of them, in a case's directory, and returns the dataset."""

    def run(case, arguments, *extra_arguments):
        monkeypatch.chdir(shared_cases / case)
        text = arguments if "=" in arguments else (shared_cases / case / arguments).read_text()
        output_directory = tmp_path_factory.mktemp("output")
        overrides = dict.fromkeys(
            [*text.split(), *extra_arguments, "executor=serial", "report=false", f"output={output_directory}"]
        )
        launch_experiment(load_experiment(list(overrides)))
        return xr.load_dataset(output_directory / "results.nc")

    return run


@pytest.mark.parametrize("case", TWIN_CASES)
def test_a_file_gives_the_result_of_its_clean_twin(run_case, case):
    extra_arguments = ["fit_genes=significant"] * (case in TRAIT_TABLE_CASES)
    actual, expected = (run_case(f"files/{case}", name, *extra_arguments) for name in ("cmd", "cmd_clean"))
    names = [name for name in COMPARED_VARIABLES if name in expected]
    assert names
    for name in names:
        assert actual[name].values == pytest.approx(expected[name].values, abs=1e-3, nan_ok=True), name


@pytest.mark.parametrize(("case", "cause"), CAUSE_BY_REFUSED_CASE.items())
def test_a_refusal_names_the_cause(run_case, case, cause):
    with pytest.raises(InputError, match=cause):
        run_case(f"files/{case}", "cmd")


@pytest.mark.parametrize(
    ("case", "filename", "accessible_count"),
    [
        ("hgvs_intron", "table.csv", 2),
        ("hgvs_accession", "table.csv", 2),
        ("magellan_comment", "table.fl", 1),
        ("magellan_extra", "table.fl", 1),
    ],
)
def test_landscapes_have_two_loci(run_case, case, filename, accessible_count):
    results = run_case(f"codeml/{case}", f"experiment=paths table={filename}")
    assert results.mutation.size == 2
    assert results.accessible_paths.item() == accessible_count


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        ("macse", "experiment=codeml control=codeml.ctl"),
        ("mega_identical", f"{M0_ARGUMENTS} alignment=gene.meg"),
    ],
)
def test_alignment_symbols_are_obeyed(run_case, case, arguments):
    omega = run_case(f"codeml/{case}", arguments).estimate.sel(parameter="omega").item()
    assert omega == pytest.approx(0.43, abs=0.005)


def test_the_code_table_of_a_mega_file_is_obeyed(run_case):
    arguments = f"{M0_ARGUMENTS} alignment=gene.meg"
    actual, expected = (
        run_case("codeml/mega_codetable", arguments + code) for code in ("", " genetic_code=5")
    )
    assert actual.log_likelihood.item() == expected.log_likelihood.item()
