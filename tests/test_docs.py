import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from benchmarks.performance_page import PAGE_PATH, ROWS, update_rows
from docs import reference
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.version import __version__
from tests.cli_helpers import PROJECT_ROOT

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# zsh, the default shell of macOS, is stricter than bash: it rejects unquoted brackets.
RUNNERS = {"sh": ["zsh", "-fec"], "python": [sys.executable, "-c"], "r": ["Rscript", "-e"]}
# Commands run as written, except that those which would take minutes get few replicates and no Ray.
WRAPPER_SCRIPT = """#!/bin/sh
case "$*" in
  *experiment=power*|*experiment=pgbsm_sim*) set -- "$@" replicates=1 executor=serial;;
  *_full*) set -- "$@" replicates=20 top_up.walks=0 executor=serial;;
esac
exec '{site}/bin/evobatch' "$@"
"""


def test_generated_pages_are_current():
    for name, text in reference.build_reference_pages().items():
        assert (PROJECT_ROOT / "docs" / name).read_text(encoding="utf-8") == text, name


def test_a_benchmark_result_replaces_only_its_own_figures(tmp_path):
    page = PAGE_PATH.read_text(encoding="utf-8")
    assert [label for label in ROWS if page.count(f"\n| {label} |") != 1] == []
    (tmp_path / "codon-speed-clade.md").write_text(
        "| Gene | Seconds | Ratio |\n| --- | --- | --- |\n| a | 10.5 | > 120 |\n| b | 9.5 | 7 |\n"
    )
    (changed_line,) = set(update_rows(page, tmp_path).splitlines()) - set(page.splitlines())
    assert changed_line.startswith("| Clade model C | 9.5 to 10.5 s | 7 to over 120 | codeml |")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_citation_file_has_the_current_version():
    assert (
        yaml.safe_load((PROJECT_ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"] == __version__
    )


def has_runnable_code(page):
    return any(kind in RUNNERS for _, kind, _ in CODE_BLOCK.findall(page.read_text(encoding="utf-8")))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_runnable_code, PAGES[1:])), ids=lambda page: page.name)
def test_commands_and_snippets_run_from_the_wheel(page, tmp_path, request, installed_wheel):
    working_directory, program = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "work"), tmp_path / "evobatch"
    (working_directory / "genes").mkdir()
    for name in ("first", "second"):
        shutil.copy(EXAMPLE_DIRECTORY / "gene.fasta", working_directory / "genes" / f"{name}.fasta")
    program.write_text(WRAPPER_SCRIPT.format(site=installed_wheel))
    program.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(installed_wheel),
    }
    for name, language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language in ("csv", "yaml") and name:
            (working_directory / name).write_text(code, encoding="utf-8")
        elif language in RUNNERS:
            if not shutil.which(RUNNERS[language][0]):
                pytest.skip(f"the rest of the page needs {RUNNERS[language][0]}")
            if re.search("experiment=(mtdna|phytochrome)", code):  # tests must not download
                environment["EVOBATCH_DATA"] = str(request.getfixturevalue("real_data"))
            process = subprocess.run(
                [*RUNNERS[language], code],
                cwd=working_directory,
                env=environment,
                capture_output=True,
                text=True,
            )
            assert process.returncode == 0, f"{code}\n{process.stdout}\n{process.stderr}"
            assert "could not be made" not in process.stdout
