import pandas as pd
import pytest

import evobatch
from evobatch.report.genes.pages import make_gene_page_path
from tests.cli_helpers import wait_until
from tests.report.browser import CHROMIUM_PATH, launch_browser
from tests.report.scans import INJECTION_GENE_NAME, write_genome_results

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on the PATH")]
GENE_COUNT = 20_000
TABLE_EXPRESSION = "document.querySelector('section:has(input)')"
IS_CLIPPED_EXPRESSION = (
    "[...document.querySelectorAll('html, .wide')].some(box => box.scrollWidth > box.clientWidth + 1)"
)


def test_a_genome_scale_page_sorts_filters_links_and_downloads(scan_directory, tmp_path):
    output_directory, download_directory = tmp_path / "genome", tmp_path / "downloads"
    write_genome_results(scan_directory, output_directory, GENE_COUNT)
    page = evobatch.write_report(output_directory)
    assert page.stat().st_size < 10e6
    with evobatch.open_results(output_directory) as results:
        p_values = results["p_value"][:, 0].to_series().dropna()

    with launch_browser(tmp_path / "profile") as tab:

        def read_column(column_index):
            return tab.evaluate_script(
                f"[...{TABLE_EXPRESSION}.querySelector('tbody').rows]"
                f".map(row => row.cells[{column_index}].textContent)"
            )

        def set_filter_text(text):
            tab.evaluate_script(f"{TABLE_EXPRESSION}.querySelector('input').select()")
            tab.send_command("Input.insertText", text=text)

        tab.open_page(page)
        assert (
            tab.evaluate_script(f"{TABLE_EXPRESSION}.querySelector('output').textContent")
            == "Showing 50 of 19,999 rows."
        )
        for expected in (p_values.nsmallest(50), p_values.nlargest(50)):
            tab.evaluate_script(
                f"[...{TABLE_EXPRESSION}.querySelectorAll('th')]"
                ".find(th => th.textContent == 'p-value').click()"
            )
            assert read_column(4) == [f"{value:.3g}" for value in expected]
        tab.evaluate_script(f"{TABLE_EXPRESSION}.querySelector('.more').click()")
        assert len(read_column(0)) == 200
        set_filter_text("ensg00000012345")
        assert read_column(0) == ["ENSG00000012345"]
        set_filter_text("significant")
        assert set(read_column(0)) == {"short", INJECTION_GENE_NAME}

        tab.send_command(
            "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(download_directory)
        )
        tab.evaluate_script(f"{TABLE_EXPRESSION}.querySelector('.download').click()")
        wait_until((filtered_path := download_directory / "ranked_genes.csv").exists, 30)
        assert set(pd.read_csv(filtered_path)["gene"]) == {"short", f"'{INJECTION_GENE_NAME}"}
        assert "(filtered: 2)" in tab.evaluate_script(f"{TABLE_EXPRESSION}.innerText")
        filtered_path.unlink()
        set_filter_text(" ")
        for index, name in enumerate(("scan_pgbsm.svg", "ranked_genes.csv")):
            tab.evaluate_script(f"document.querySelectorAll('.download')[{index}].click()")
            wait_until((download_directory / name).exists, 30)
        assert (download_directory / "scan_pgbsm.svg").read_bytes() == (
            output_directory / "figures/scan_pgbsm.svg"
        ).read_bytes()
        table = pd.read_csv(download_directory / "ranked_genes.csv")
        assert table["p-value"].tolist() == pytest.approx(sorted(p_values))
        assert f"'{INJECTION_GENE_NAME}" in set(table["gene"])

        set_filter_text("significant")
        tab.resize_viewport(760)
        assert not tab.evaluate_script(IS_CLIPPED_EXPRESSION)
        tab.evaluate_script(
            f"[...{TABLE_EXPRESSION}.querySelectorAll('a')].find(a => a.textContent != 'short').click()"
        )
        tab.wait_for_page(output_directory / make_gene_page_path(INJECTION_GENE_NAME))
        assert f"The gene “{INJECTION_GENE_NAME}”, with" in tab.evaluate_script("document.body.innerText")
        assert tab.evaluate_script("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert not tab.evaluate_script(IS_CLIPPED_EXPRESSION)
        tab.resize_viewport(360)
        assert tab.evaluate_script("document.documentElement.scrollWidth") <= 360
        tab.send_command("Emulation.setEmulatedMedia", media="print")
        tab.resize_viewport(680)  # A4 within its margins
        assert not tab.evaluate_script(IS_CLIPPED_EXPRESSION)
        tab.send_command("Emulation.setEmulatedMedia", media="")

        tab.evaluate_script("history.back()")
        tab.wait_for_page(page)
        assert tab.evaluate_script(f"{TABLE_EXPRESSION}.querySelector('input').value") == "significant"
        wait_until(lambda: len(read_column(0)) == 2, 10)

    assert not [
        event for event in tab.events if event["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")
    ]
    requests = [event["params"]["request"]["url"] for event in tab.events if "request" in event["params"]]
    assert {url.partition(":")[0] for url in requests} == {"file", "data"}


def test_a_tree_finds_a_species_and_keeps_its_site_numbers_in_view(scan_directory, tmp_path):
    with launch_browser(tmp_path / "profile") as tab:
        tab.open_page(scan_directory / make_gene_page_path("short"))
        tab.evaluate_script(
            "const section = document.querySelector('[data-file=\"discovered_sites.svg\"]');"
            "section.querySelector('.tree').style.maxHeight = '150px';"
            "section.querySelector('input').focus()"
        )
        tab.send_command("Input.insertText", text="SP18")
        assert tab.evaluate_script("section.querySelector('output').textContent") == "Found 1 of 18: sp18."
        viewport, headings, mark = (
            tab.evaluate_script(f"section.querySelector('{selector}').getBoundingClientRect().toJSON()")
            for selector in (".tree", ".headings", "mark")
        )
    assert headings["top"] == pytest.approx(viewport["top"], abs=1)
    assert headings["top"] + 10 < headings["bottom"] < mark["top"] < mark["bottom"] < viewport["bottom"]
