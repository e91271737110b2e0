"""Identify by content the files that releases up to 0.2.0 wrote, since those kept no manifest."""

import base64
import hashlib
import html
import re
from collections.abc import Iterator
from pathlib import Path

# The tables that new results can lack, with columns that each one's header always has.
_OPTIONAL_TABLE_COLUMNS = {
    "ancestors.csv": {"gene", "model", "node", "site"},
    "branch_rates.csv": {"gene", "model", "branch"},
    "branches.csv": {"gene", "branch"},
    "models.csv": {"gene", "model", "log_likelihood"},
    "site_substitutions.csv": {"gene", "site", "branch"},
    "sites.csv": {"gene", "site", "component"},
    "substitutions.csv": {"gene", "model", "branch", "site"},
}


def find_legacy_files(directory: Path) -> Iterator[Path]:
    """Yield the pages, figures, tables and sequence files in `directory` that evobatch wrote."""
    if " · evobatch</title>" in _read_text(report := directory / "report.html"):
        yield report
        yield from _find_figures(report, directory / "figures")
    for page in directory.glob("gene_reports/*.html"):
        if _is_gene_page(page):
            yield page
            yield from _find_figures(page, page.with_suffix(""))
    for name, columns in _OPTIONAL_TABLE_COLUMNS.items():
        if (table := directory / name).is_file():
            with table.open(encoding="utf-8", errors="replace") as file:
                if columns <= set(file.readline().strip().split(",")):
                    yield table
    for sequences in directory.glob("**/ancestors/*.fasta"):
        tree = sequences.with_suffix(".nwk")
        node_names, newick = re.findall(r"^>(.*)", _read_text(sequences), re.MULTILINE), _read_text(tree)
        if node_names and all(f"){name}" in newick for name in node_names):
            yield from (sequences, tree)
    for classes in directory.glob("**/true_classes/replicate_*.csv"):
        alignment = classes.parents[1] / "alignments" / f"{classes.stem}.fasta"
        if alignment.is_file() and _read_text(classes).startswith("site,class\n"):
            yield from (classes, alignment)


def _is_gene_page(page: Path) -> bool:
    """Return whether the file `page` is named after the gene in its title, which a user's copy is not."""
    if not (title := re.search(r"<title>.* · (.*) · evobatch</title>", _read_text(page))):
        return False
    gene = html.unescape(title[1])
    return page.stem == gene or page.stem.endswith(f"-{hashlib.sha256(gene.encode()).hexdigest()[:8]}")


def _find_figures(page: Path, figure_directory: Path) -> Iterator[Path]:
    """Yield the SVG files in `figure_directory` that the HTML file `page` embeds.

    Matplotlib's PDF, PNG and EPS exports with the same stems are also yielded.
    """
    page_text = _read_text(page)
    for svg in figure_directory.glob("*.svg"):
        if f'base64,{base64.b64encode(svg.read_bytes()).decode()}"' in page_text:
            yield svg
            for export in map(svg.with_suffix, (".pdf", ".png", ".eps")):
                if "Matplotlib" in _read_text(export):
                    yield export


def _read_text(path: Path) -> str:
    """Return the text of the file at `path`, or "" if there is no such file."""
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
