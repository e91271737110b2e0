import base64
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

import evobatch
from evobatch.cli import main
from evobatch.report.glossary import GENE_TERMS, WALK_TERMS
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from tests.cli_helpers import PROJECT_ROOT, SMALL_WALK_ARGUMENTS, load_results, start_cli, wait_for_exit

WALK_ARGUMENTS = [*SMALL_WALK_ARGUMENTS, "replicates=30"]
INJECTION_TAXON_NAME = "<script>alert($x$)</script>"


class ReportParser(HTMLParser):
    """Collects the tags, text and SVG figures of the report in `output_directory`; rejects external URLs."""

    def __init__(self, output_directory):
        super().__init__()
        self.tags, self.text, self.figures = [], "", []
        self.feed((output_directory / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag if tag != "script" else dict(attributes).get("type", "executable script"))
        for name, value in attributes:
            assert name not in ("src", "href") or value.startswith(("data:", "#", "gene_reports/"))
            if name == "src":
                self.figures.append(ElementTree.fromstring(base64.b64decode(value.partition(",")[2])))

    def handle_data(self, data):
        self.text += data


def run_and_parse_report(output_directory, *arguments):
    """Run the command line with `arguments` into `output_directory`, and return the parsed report."""
    assert main([*map(str, arguments), "report=true", "executor=serial", f"output={output_directory}"]) == 0
    assert "report failed" not in (output_directory / "run.log").read_text(), (
        output_directory / "run.log"
    ).read_text()
    return ReportParser(output_directory)


def list_figure_names(output_directory):
    """Return the set of the names of the SVG figures in `output_directory`."""
    return {path.stem for path in (output_directory / "figures").glob("*.svg")}


@pytest.mark.parametrize(
    ("arguments", "figure_count"),
    [
        (["validation.replicates=5", "trajectories=[2]"], 10),
        (["dimensions=1", "inference=none"], 6),
        (["population.ploidy=1", "dimensions=3", "walk.mutations=2"], 9),
        (["mutation.rate=0"], 1),
        (["-m", "dimensions=2,3", "inference=fa,none"], 4),
    ],
)
def test_walk_reports(tmp_path, arguments, figure_count):
    page = run_and_parse_report(tmp_path, *WALK_ARGUMENTS, *arguments)
    assert len(page.figures) == len(list_figure_names(tmp_path)) == figure_count
    assert page.text.count("Fisher's geometric model. A phenotype is") == 1
    assert page.text.index("30 simulated populations of 500") < page.text.index("mean fitness ended")
    assert (
        page.text.index("mean fitness ended") < page.text.index("Settings") < page.text.index("Venkataram S")
    )


def test_the_documented_glossary_matches_the_report_glossary():
    lines = (PROJECT_ROOT / "docs" / "glossary.md").read_text(encoding="utf-8").splitlines()
    rows = {line for line in lines if line.startswith("| ")} - {"| Term | Meaning |"}
    assert rows == {f"| {term.name} | {term.definition} |" for term in GENE_TERMS + WALK_TERMS}


def test_one_point_of_a_grid_can_be_drawn(tmp_path):
    assert (
        main(
            [
                *WALK_ARGUMENTS,
                "-m",
                "dimensions=2,3",
                "walk.mutations=3,4",
                "executor=serial",
                f"output={tmp_path}",
            ]
        )
        == 0
    )
    point = load_results(tmp_path).sel(dimensions=2, walk_mutations=4)
    names = evobatch.figure_names(point)
    assert "phenotypes" in names
    assert all(isinstance(evobatch.draw(point, name), Figure) for name in names)
    with pytest.raises(evobatch.InputError, match="Did you mean fitness"):
        evobatch.draw(point, "fitnes")


@pytest.mark.parametrize(
    ("fitness", "expected_figures"),
    [
        ((1, 2, 3, 4), {"paths_sswm", "steps_sswm", "climbs", "epistasis"}),
        ((4, 2, 3, 1), {"paths_sswm", "epistasis"}),
    ],
)
def test_landscape_reports(tmp_path, fitness, expected_figures):
    table = tmp_path / "table.csv"
    table.write_text("genotype,fitness\n" + "".join(f"{i:02b},{w}\n" for i, w in enumerate(fitness)))
    run_and_parse_report(tmp_path / "out", "experiment=paths", f"table={table}")
    assert list_figure_names(tmp_path / "out") == expected_figures


def test_taxon_names_are_escaped_in_a_gene_report(tmp_path):
    for name, quoted in (
        ("gene.fasta", INJECTION_TAXON_NAME),
        ("species.nwk", f"'{INJECTION_TAXON_NAME}'"),
        ("traits.csv", INJECTION_TAXON_NAME),
    ):
        text = (EXAMPLE_DIRECTORY / name).read_text().replace("sp01", quoted).replace("sp02", "=1+1")
        (tmp_path / name).write_text(text)
    files = [
        f"{key}={tmp_path / name}"
        for key, name in (("alignment", "gene.fasta"), ("tree", "species.nwk"), ("phenotypes", "traits.csv"))
    ]
    page = run_and_parse_report(tmp_path / "out", "experiment=pgbsm", *files)
    assert list_figure_names(tmp_path / "out") == {
        "null_distribution",
        "tree",
        "site_scores",
        "site_posteriors",
        "discovered_sites",
    }
    assert {INJECTION_TAXON_NAME, "=1+1"} <= set(page.figures[1].itertext())
    assert page.tags.count("executable script") == 1


def test_a_scan_report_lists_failed_genes(tmp_path):
    (tmp_path / "genes").mkdir()
    shutil.copy(EXAMPLE_DIRECTORY / "gene.fasta", tmp_path / "genes" / "=1+1.fasta")
    (tmp_path / "genes" / "<script>.fasta").write_text(">sp01\nAT\n")
    page = run_and_parse_report(
        tmp_path / "out", "experiment=pgbsm_example", f"alignment={tmp_path / 'genes'}"
    )
    assert list_figure_names(tmp_path / "out") == {"scan_pgbsm"}
    assert "<script>" in page.text.partition("Not analysed")[2]
    assert page.tags.count("executable script") == 1
    assert not re.search(r'(^|,)"?=', (tmp_path / "out" / "summary.csv").read_text(), re.MULTILINE)


def test_simulation_reports(tmp_path):
    page = run_and_parse_report(tmp_path, "experiment=pgbsm_sim3", "only=[3a,3c]", "replicates=2", "sites=60")
    false_positive_rate, power = (
        (load_results(tmp_path)["p_value"] <= 0.05).mean(["replicate", "test"]).values
    )
    assert (
        f"{power:.0%} of 2 alignments with a real association, and in {false_positive_rate:.0%} of 2"
        in page.text
    )
    assert "5% branchwise sites; 60 codons" in page.text
    assert list_figure_names(tmp_path) == {"rejections", "estimates"}


def test_a_report_is_rebuilt_from_the_results_alone(tmp_path, capsys):
    run_and_parse_report(tmp_path / "run" / "same", *WALK_ARGUMENTS, "inference=none")
    (tmp_path / "same").mkdir()
    shutil.copy(tmp_path / "run" / "same" / "results.nc", tmp_path / "same")
    wait_for_exit(start_cli("report", tmp_path / "same" / "results.nc", "--format", "pdf"))
    assert (tmp_path / "same" / "report.html").read_bytes() == (
        tmp_path / "run" / "same" / "report.html"
    ).read_bytes()
    assert (tmp_path / "same" / "figures" / "fitness.pdf").read_bytes().startswith(b"%PDF")
    assert main(["report", str(tmp_path / "same" / "report.html")]) == 2
    assert "cannot be read" in capsys.readouterr().err
