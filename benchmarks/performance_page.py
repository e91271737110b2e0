"""The rows of the tables in docs/performance.md, whose figures are read from the benchmarks' results."""

import re
from typing import NamedTuple

from benchmarks.common import ROOT

PAGE_PATH = ROOT / "docs" / "performance.md"


class Cell(NamedTuple):
    """A cell that shows the range of a result's `column` in `template`."""

    column: str
    template: str = "{}"
    row_pattern: str = ""  # replaces that of its `Row`


class Row(NamedTuple):
    """A row's figures, from the table rows that match `row_pattern` in the results that match `glob`."""

    glob: str
    row_pattern: str
    cells: tuple[Cell, ...]


SECONDS, RATIO, PEAK_MEMORY = Cell("Seconds", "{} s"), Cell("Ratio"), Cell("Peak MB", "{} MB")
WALL_AND_MEMORY = (Cell("Wall s", "{} s"), Cell("Driver's peak MB", "{} MB"))
# By the text of a row's first cell. The cells replace those that follow it, and the others are kept.
ROWS = {
    "One adaptive walk": Row("walks-slim", "one replicate", (Cell("Time"), Cell("In SLiM runs"))),
    "A walk under your own model": Row("walks-models-speed", "SLiM", (Cell("evobatch"), RATIO)),
    "A finite population on a landscape": Row(
        "paths-populations", "", (Cell("evobatch, ms", "{} ms"), RATIO)
    ),
    "A protein in a genome scan": Row(
        "scan-genome", "^One trait, from", (Cell("ms for a gene", "{} ms"), Cell("Times as fast"))
    ),
    "The same protein, for a further trait": Row(
        "scan-genome", "^A further", (Cell("ms for a gene", "{} ms"), Cell("Times as fast"))
    ),
    "The trait test of one gene": Row(
        "scan-hyphy", "^M0 and", (Cell("CPU s", "{} s"), Cell("Times as fast"))
    ),
    **{
        model.upper(): Row("codon-speed-hyphy", model, (Cell("evobatch", "{} s"), RATIO))
        for model in ("busted", "relax", "fel", "meme")
    },
    "Five site models": Row("codon-speed-sites", "", (SECONDS, RATIO)),
    "The branch model": Row("codon-speed-branch", "", (SECONDS, RATIO)),
    "Branch-site model A": Row("codon-single-*", r"^branch_site_a \|", (SECONDS, RATIO)),
    "Clade model C": Row("codon-speed-clade", "", (SECONDS, RATIO)),
    "M0": Row("codon-speed-iqtree", "", (SECONDS, RATIO)),
    "M0 with FMutSel": Row("codon-speed-fmutsel-observed", "", (SECONDS, RATIO)),
    "The same, with estimated frequencies": Row("codon-speed-fmutsel-*-ml", "", (SECONDS, RATIO)),
    "Pairwise dN and dS": Row("codon-speed-pairwise", "^(?!phytochrome)", (SECONDS, RATIO)),
    "The same, for saturated pairs": Row("codon-speed-pairwise", "^phytochrome", (SECONDS, RATIO)),
    "Simulating a gene": Row("simulation", "^evobatch", (SECONDS, Cell("Relative", row_pattern="^pyvolve"))),
    "Peaks and basins of a landscape": Row(
        "paths-graphfla", "^evobatch", (Cell("CPU s", "{} s"), Cell("Times as fast"))
    ),
    "10,000 walks": Row("walks-slim", "^`experiment=fgm25d`, whole", (Cell("Time"),)),
    "10,000 walks, as a first run": Row("walks-slim", "a first run", (Cell("Time"),)),
    "Fitting a walk model with 100,000 draws": Row("walks-draws", "observed", (SECONDS,)),
    "A landscape of a million genotypes": Row(
        "paths-sizes", "^1,048,576", (Cell("Wall s", "{} s"), PEAK_MEMORY)
    ),
    "The example gene, with its trait": Row("batch-commands", r"^`experiment=pgbsm_example` \|", (SECONDS,)),
    "The example gene, as a first run": Row("experiments", r"^`pgbsm_example` \|", WALL_AND_MEMORY),
    "Eight models of mtDNA, 20 taxa × 3,331 codons": Row("experiments", "^`mtdna`", WALL_AND_MEMORY),
    "codeml's MHC example, 192 taxa": Row("codon-speed-mhc", "", (Cell("Wall seconds", "{} s"), PEAK_MEMORY)),
    "Site fitnesses for 244 taxa": Row("experiments", r"^`site_fitness` \| 244", WALL_AND_MEMORY),
    "A scan of 3,664 proteins of 60 species": Row("scan-genome", "^One trait, wall", (SECONDS,)),
    "A scan of 20,000 proteins of 400 species": Row(
        "scan-large", "", (Cell("Minutes", "{} min"), PEAK_MEMORY)
    ),
    "The PG-BSM on five real genes of 20 to 179 taxa": Row("codon-whole", "", (SECONDS,)),
    **{
        f"The PG-BSM on {taxa:,} taxa × {codons:,} codons": Row(
            "codon-scaling", rf"^{taxa} \| {codons} \|", (SECONDS, Cell("MB", "{} MB"))
        )
        for taxa, codons in ((20, 3331), (20, 33310), (200, 3331), (1000, 300))
    },
    "One walk in a population of a million": Row("walks-sizes", "size=1e6", (Cell("`fgm25d`", "{} ms"),)),
    "FA for one walk of 5, 6, 7 and 8 mutations": Row(
        "walks-inference", r"^`fgm25d`, FA \|", (Cell("Time", "{} ms"),)
    ),
    "PA for one walk of 5, 6 and 7 mutations": Row(
        "walks-inference", r"^`fgm25d`, PA \|", (Cell("Time", "{} ms"),)
    ),
    **{
        label: Row("batch-driver", pattern, (Cell("Workers served, with a core each"),))
        for label, pattern in (
            ("Workers that one driver can keep busy with codon genes", "^PG-BSM"),
            ("The same with walks", "^`fgm25d`"),
            ("The same with walks, if the workers cannot see the result folder", "^The same"),
        )
    },
    "The plan's CPU time, as a multiple of the measured time": Row("batch-plans", "", (Cell("CPU ratio"),)),
}


def format_cell(cell, row_pattern, result_paths):
    """Return the text of `cell`: its range in the table rows of `result_paths` that match `row_pattern`."""
    values = []
    for path in result_paths:
        lines = path.read_text(encoding="utf-8").splitlines()
        header, _, *rows = (line[2:-2] for line in lines if line.startswith("| "))
        values += [
            # A fraction of a peer's time becomes a ratio.
            row.split(" | ")[header.split(" | ").index(cell.column)].removeprefix("1/")
            for row in rows
            if re.search(cell.row_pattern or row_pattern, row)
        ]
    if len(values) > 1:
        values.sort(key=lambda value: float(re.sub(r"[^\d.]", "", value)))
    return cell.template.format(" to ".join(dict.fromkeys([values[0], values[-1]])).replace("> ", "over "))


def update_rows(page, results_directory):
    """Return the Markdown `page` with new figures in each row that has a result in `results_directory`."""
    lines = []
    for line in page.splitlines():
        label, *old_cells = (cell.strip() for cell in line.strip("|").split("|"))
        row = ROWS.get(label) if line.startswith("|") else None
        if row and (paths := sorted(results_directory.glob(f"{row.glob}.md"))):
            cells = [format_cell(cell, row.row_pattern, paths) for cell in row.cells]
            line = f"| {' | '.join([label, *cells, *old_cells[len(cells) :]])} |"
        lines.append(line)
    return "\n".join(lines) + "\n"
