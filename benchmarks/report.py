"""Print the time to write one gene's report, and the size and time to open of a genome's page."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import evobatch
from tests.report.browser import launch_browser
from tests.report.scans import run_small_scan, write_genome_results

GENES, REPEATS = 20_000, 3
# A run has loaded the launcher and its libraries by the time it reports.
WRITE_REPORT_SCRIPT = """
import gc, sys, time
gc.set_threshold(200_000)
import evobatch, evobatch.launcher
evobatch.open_results(sys.argv[1]).close()
begun = time.process_time()
evobatch.write_report(sys.argv[1])
print(time.process_time() - begun)
"""


def main():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        directory = Path(name)
        evobatch.run(
            "pgbsm_example", {"executor": "serial", "report": False}, output=directory / "gene"
        ).close()
        command = [sys.executable, "-c", WRITE_REPORT_SCRIPT, directory / "gene"]
        seconds = min(float(subprocess.check_output(command)) for _ in range(REPEATS))
        write_genome_results(run_small_scan(directory), directory / "genome", GENES)
        page = evobatch.write_report(directory / "genome")
        with launch_browser(directory / "profile") as tab:
            start = time.perf_counter()
            tab.open_page(page)
            opening = time.perf_counter() - start
        print(f"One gene's report adds {seconds:.2f} CPU seconds.")
        print(
            f"A page of {GENES:,} genes has {page.stat().st_size / 1e6:.1f} MB and opens in {opening:.2f} s."
        )


if __name__ == "__main__":
    main()
