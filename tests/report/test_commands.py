"""The commands on a page run exactly as printed, under zsh."""

import html
import re
import shlex
import shutil
import subprocess
from contextlib import chdir

import pytest

from evobatch.cli import main
from evobatch.report.genes.pages import make_gene_page_path
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from tests.cli_helpers import assert_same_results

# It sorts first, so the overview's example names it. Unquoted, a shell would expand most of it.
GENE_NAME = "-a [b]'s $(touch injected) <c>"


def read_commands(page):
    """Return the commands on the HTML file `page`, after asserting that its prose has no other."""
    text = page.read_text(encoding="utf-8")
    commands = re.findall(r"<code>(.*?)</code>", text, re.DOTALL)
    assert len(re.findall(r"evobatch (?:report|experiment=|-m)", text)) == len(commands)
    return list(map(html.unescape, commands))


def expand_with_zsh(command):
    """Run the line `command` in zsh, and return the arguments that it passes to `evobatch`.

    The caller passes them to `main`, because a new process would spend seconds on its imports.
    """
    script = f'evobatch() {{ print -rN -- "$@" }}\n{command}'
    return subprocess.check_output(["zsh", "-fec", script], text=True).split("\0")[:-1]


def test_a_directory_of_codon_genes_prints_commands_with_real_names(scan_directory):
    assert "--gene==<img src=x onerror=alert(1)>" in shlex.split(
        read_commands(scan_directory / "report.html")[2]
    )
    assert read_commands(scan_directory / make_gene_page_path("flat")) == [
        "evobatch experiment=results.nc",
        "evobatch report results.nc --gene=flat --format pdf",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh on the PATH")
def test_every_printed_command_runs_as_printed(tmp_path):
    input_directory, output_directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "in"), tmp_path / "out"
    (input_directory / "genes").mkdir()
    for name in (GENE_NAME, "other"):
        shutil.copy(input_directory / "gene.fasta", input_directory / "genes" / f"{name}.fasta")
    settings = "experiment=scan alignment=genes tree=species.nwk phenotypes=traits.csv replicates=63"
    with chdir(input_directory):
        assert main([*settings.split(), "executor=serial", f"output={output_directory}"]) == 0
    gene_page = output_directory / make_gene_page_path(GENE_NAME)
    commands = dict.fromkeys(read_commands(output_directory / "report.html") + read_commands(gene_page))
    assert len(commands) == 4
    with chdir(output_directory):
        for command in commands:
            assert main(expand_with_zsh(command)) == 0, command
    [repeated_results] = output_directory.glob("outputs/**/results.nc")
    assert_same_results(output_directory, repeated_results.parent)
    assert (output_directory / "figures" / "volcano.pdf").exists()
    assert (gene_page.with_suffix("") / "tree.pdf").exists()
    assert not (output_directory / "injected").exists()
