"""Rendering of the self-contained `report.html`, and export of its figures as files for publication."""

import base64
import hashlib
import io
import json
import re
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import jinja2
import xarray as xr
from matplotlib.figure import Figure

from evobatch.batch.storage.manifest import Manifest
from evobatch.config.random_streams import describe_stream_change
from evobatch.errors import InputError, format_truncated_list
from evobatch.numerics.process_pool import run_parallel
from evobatch.report.catalogue import (
    build_report_introduction,
    build_report_items,
    collect_findings,
    collect_warnings,
    has_gene_pages,
)
from evobatch.report.commands import build_page_commands
from evobatch.report.glossary import Glossary
from evobatch.report.items import ReportFigure, ReportTable, apply_plot_style
from evobatch.report.tables import build_table_section
from evobatch.report.tree_drawing import measure_tree_layout
from evobatch.results.results_io import open_migrated_results, resolve_results_path

MAX_EXPANDED_FINDINGS, MAX_EXPANDED_WARNINGS = 8, 4
MAX_IN_MEMORY_BYTES = 4_000_000
# Below this number of gene pages, serial rendering is faster than starting worker processes.
MIN_PARALLEL_PAGES = 8


def write_report(results: Path, formats: Sequence[str] = (), gene: str | None = None) -> Path:
    """Write the HTML report, the figure files and any gene pages next to a results file.

    Parameters
    ----------
    results
        The path of `results.nc` or of its directory.
    formats
        File formats, such as "pdf", in which figures are saved in addition to SVG.
    gene
        The name of a gene of a scan. If given, only that gene's page and figures are written.

    Returns
    -------
    Path
        The path of `report.html`, or of the gene's page.
    """
    results = resolve_results_path(results)
    output_directory, run_name = results.parent, results.absolute().parent.name
    manifest = Manifest(output_directory)
    with open_migrated_results(results, lazy_trees=True) as dataset:
        has_genes = has_gene_pages(dataset)
        if gene is not None and not has_genes:
            raise InputError(
                f"--gene {gene} requires the results of an analysis of genes that is not a grid."
            )
        if has_genes:
            # Deferred, so that the reports of other studies do not load the codon models and SciPy.
            pages = import_module(f"evobatch.report.{dataset.attrs['study']}.pages")
            loaders = dict(pages.iter_gene_pages(dataset, gene))
            if gene is not None:
                [(relative_path, load_gene)] = loaders.items()
                path = output_directory / relative_path
                manifest.write_text(
                    path, _render_gene_page(load_gene, run_name, manifest, path.with_suffix(""), formats)
                )
                return path
            calls = [
                partial(_render_gene_page, load_gene, run_name, manifest) for load_gene in loaders.values()
            ]
            texts = run_parallel(calls) if len(calls) >= MIN_PARALLEL_PAGES else [call() for call in calls]
            for relative_path, text in zip(loaders, texts, strict=True):
                manifest.write_text(output_directory / relative_path, text)
        if dataset.nbytes < MAX_IN_MEMORY_BYTES:
            dataset.load()
        manifest.write_text(
            output_directory / "report.html",
            _render_page(dataset, run_name, manifest, output_directory / "figures", formats),
        )
    return output_directory / "report.html"


def _render_gene_page(
    load_gene: Callable[[], xr.Dataset],
    run_name: str,
    manifest: Manifest,
    figure_directory: Path | None = None,
    formats: Sequence[str] = (),
) -> str:
    """Return the HTML page of the one-gene dataset that `load_gene()` returns.

    The title is `run_name` followed by the gene's name. If `figure_directory` is given, the figures are also
    saved there, as SVG and in the file `formats`, and recorded in `manifest`.
    """
    gene = load_gene()
    return _render_page(
        gene, f"{run_name} · {gene['gene'].item()}", manifest, figure_directory, formats, is_gene_page=True
    )


def _render_page(
    dataset: xr.Dataset,
    title: str,
    manifest: Manifest,
    figure_directory: Path | None,
    formats: Sequence[str],
    *,
    is_gene_page: bool = False,
) -> str:
    """Return the HTML page of `dataset`; if `figure_directory` is given, also save its figures there.

    Figures are recorded in `manifest`, and saved as SVG and in the file `formats`. `title` is the page's
    title, and `is_gene_page` marks it as the page of one gene of a scan. `dataset` is the results of a run,
    or of one of its genes."""
    introduction, glossary = build_report_introduction(dataset), Glossary(dataset.attrs["study"])
    # Results of format 1 report an underflowed p-value as zero.
    findings = [re.sub(r"\bp = 0(?![.]?\d)", "p < 1e-300", line) for line in collect_findings(dataset)]
    # The first sentence becomes the heading; the caveats are shown after the remainder of that finding.
    opening = introduction.headline_findings or re.split(r"(?<=\)\.) (?=[A-Z])", findings.pop(0), maxsplit=1)
    terms = glossary.pop_new_terms(
        introduction.subject, *opening, *introduction.caveats, *findings[:MAX_EXPANDED_FINDINGS]
    )
    with apply_plot_style():
        sections: list[dict[str, Any]] = [
            _build_figure_section(item, manifest, figure_directory, formats)
            if isinstance(item, ReportFigure)
            else build_table_section(item)
            if isinstance(item, ReportTable)
            else {"title": item.title, "caption": "", "text": item.text}
            for item in build_report_items(dataset)
        ]
    if missing_glyphs := list(
        dict.fromkeys(glyph for section in sections for glyph in section.get("missing_glyphs", ()))
    ):
        warnings.warn(
            f"The figures' font lacks {format_truncated_list(missing_glyphs)}, which became boxes in the "
            f"{format_truncated_list(list(formats))} "
            "files. The page and the SVG files use your own fonts: export from those.",
            stacklevel=2,
        )
    for section in sections:
        section["terms"] = glossary.pop_new_terms(
            section["title"], section["caption"], *section.get("header", ())
        )
    json_attributes = ("failures", "citations", "versions")
    return _load_template().render(
        dataset.attrs | {key: json.loads(dataset.attrs[key]) for key in json_attributes},
        name=title,
        is_gene_page=is_gene_page,
        stream_change=describe_stream_change(dataset.attrs),
        introduction=introduction,
        opening=opening,
        findings=findings,
        warnings=collect_warnings(dataset),
        commands=build_page_commands(dataset, is_gene_page=is_gene_page),
        terms=terms,
        sections=sections,
    )


@cache
def _load_template() -> jinja2.Template:
    """Return the compiled page template, with the script and its digest as globals."""
    source, script = (
        Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.html", "page.js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    constants = {
        "script": script,
        # The Content Security Policy allows only the script with this digest.
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "leading_findings": MAX_EXPANDED_FINDINGS,
        "leading_warnings": MAX_EXPANDED_WARNINGS,
    }
    return environment.from_string(source, globals=constants)


def _build_figure_section(
    item: ReportFigure, manifest: Manifest, figure_directory: Path | None, formats: Sequence[str]
) -> dict[str, Any]:
    """Draw `item`, save it in `figure_directory` if one is given, and return its section for the template.

    The figure is saved as SVG and in the file `formats`, and recorded in `manifest`. The section has its
    "name", "title", "caption", base64-encoded "svg", the "missing_glyphs" of the exported files, and
    "data", which for a tree has its tips and layout for the page's script.
    """
    figure, svg = item.draw_figure(), io.StringIO()
    tree_data = {"tips": list(item.tip_names), **measure_tree_layout(figure)} if item.tip_names else {}
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    if figure_directory:
        manifest.write_text(figure_directory / f"{item.name}.svg", svg.getvalue())
    # The SVG is embedded as an image, so its content cannot run scripts or modify the page.
    return {
        "name": item.name,
        "title": item.title,
        "caption": item.caption,
        "data": tree_data,
        "missing_glyphs": _export_figure(formats, figure, manifest, figure_directory, item.name)
        if figure_directory
        else [],
        "svg": base64.b64encode(svg.getvalue().encode()).decode(),
    }


def _export_figure(
    formats: Sequence[str], figure: Figure, manifest: Manifest, figure_directory: Path, name: str
) -> list[str]:
    """Save `figure` as `name` in each of `formats` except SVG; return the characters that the font lacks.

    `formats` holds file extensions such as "pdf". Each file is `<name>.<format>` in `figure_directory`, and
    is recorded in `manifest`.
    """
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.filterwarnings("always", "Glyph")
        for suffix in sorted(set(formats) - {"svg"}):
            with manifest.write_file(figure_directory / f"{name}.{suffix}") as temporary_path:
                figure.savefig(temporary_path, format=suffix, dpi=300)
    code_points = re.findall(r"Glyph (\d+)", " ".join(str(warning.message) for warning in caught_warnings))
    return [chr(int(code_point)) for code_point in dict.fromkeys(code_points)]
