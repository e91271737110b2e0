"""`experiment=pairwise`, from the command line to its tables and its page."""

import numpy as np
import pandas as pd
import pytest

from evobatch.cli import main
from evobatch.formats.molecular.newick import parse_newick
from evobatch.studies.pairwise import study
from tests.cli_helpers import assert_same_results, load_results
from tests.reference.codon_cases import simulate_test_gene


@pytest.fixture
def rows():
    """Four simulated sequences of 80 codons, by name. The last has a gap in its first two codons."""
    tree = parse_newick("((a:.1,b:.1):.1,c:.2,d:.2);")
    alignment = simulate_test_gene(80, 1, tree, None, "m0", {"kappa": 3.0, "omega": 0.3}).alignment
    rows = dict(zip(alignment.names, alignment.decode_sequences(), strict=True))
    return rows | {"d": "-" * 6 + rows["d"][6:]}


def write_fasta(path, rows):
    """Write the sequences `rows`, by name, to `path`, and return it."""
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f">{name}\n{row}\n" for name, row in rows.items()))
    return path


def run_pairwise(output, *arguments):
    """Run the experiment with `arguments` into `output`, and return pairwise.csv."""
    assert main(["experiment=pairwise", "executor=serial", f"output={output}", *arguments]) == 0
    return pd.read_csv(output / "pairwise.csv")


def test_one_alignment_gives_a_table_findings_and_a_page(rows, tmp_path, capsys):
    alignment = f"alignment={write_fasta(tmp_path / 'gene.fasta', rows | {'e': rows['a']})}"
    table = run_pairwise(tmp_path / "out", alignment)
    assert (table.first_sequence + table.second_sequence).tolist()[:5] == ["ab", "ac", "ad", "ae", "bc"]
    assert table.codons.tolist() == [78] * 10
    np.testing.assert_allclose(table.omega, table.dn / table.ds, rtol=1e-4)
    printed = "".join(capsys.readouterr())
    assert "In 1 of the 10 pairs, the sequences are identical" in printed
    assert "dropped from all pairs: 2 of 80" in printed
    assert "dN/dS of each pair" in (tmp_path / "out" / "report.html").read_text()

    table = run_pairwise(tmp_path / "gaps", alignment, "complete_columns=false", "report=false")
    assert table.codons.tolist()[:4] == [80, 80, 78, 80]


def test_the_division_into_tasks_does_not_change_the_results(rows, tmp_path, monkeypatch):
    arguments = f"alignment={write_fasta(tmp_path / 'gene.fasta', rows)}", "report=false"
    expected = run_pairwise(tmp_path / "whole", *arguments)
    monkeypatch.setattr(study, "PAIRS_PER_TASK", 4)
    pd.testing.assert_frame_equal(run_pairwise(tmp_path / "parts", *arguments), expected, rtol=1e-6)


def test_a_directory_reports_an_invalid_gene_and_can_grow(rows, tmp_path):
    directory = write_fasta(tmp_path / "genes" / "bad.fasta", {"a": "ATGA", "b": "ATGC"}).parent
    write_fasta(directory / "four.fasta", rows)
    run_pairwise(tmp_path / "out", f"alignment={directory}", "report=false")
    write_fasta(directory / "two.fasta", {name: rows[name] for name in "ab"})
    assert run_pairwise(tmp_path / "out", f"alignment={directory}").gene.tolist() == ["four"] * 6 + ["two"]
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary.pairs.tolist() == [0, 6, 1]
    assert "not divisible by three" in summary.status[0]
    assert "median dN/dS" in (tmp_path / "out" / "report.html").read_text()


def test_a_grid_has_a_row_for_each_point_and_pair(rows, tmp_path):
    alignment = f"alignment={write_fasta(tmp_path / 'gene.fasta', rows)}"
    table = run_pairwise(tmp_path / "out", alignment, "fixed.kappa=1,4", "-m")
    assert table.kappa.tolist() == [1] * 6 + [4] * 6


def test_a_control_file_needs_no_tree_and_its_results_can_be_repeated(rows, tmp_path):
    write_fasta(tmp_path / "gene.fasta", rows)
    (control := tmp_path / "codeml.ctl").write_text(
        "seqfile = gene.fasta\nseqtype = 1\nrunmode = -2\nCodonFreq = 2\n"
    )
    options = ["executor=serial", "report=false"]
    assert main(["experiment=codeml", f"control={control}", f"output={tmp_path}/first", *options]) == 0
    run_pairwise(tmp_path / "direct", f"alignment={tmp_path}/gene.fasta", "report=false")
    assert main([f"experiment={tmp_path}/first/results.nc", f"output={tmp_path}/again", *options]) == 0
    for name in ("direct", "again"):
        assert_same_results(tmp_path / "first", tmp_path / name)
    assert load_results(tmp_path / "first").attrs["study"] == "pairwise"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("tree=gene.nwk", "`tree` is not a setting"),
        ("codon_frequencies=fmutsel", "must be one of"),
        ("fixed.delta=1", "kappa and omega"),
        ("fixed.omega=0", "must lie between"),
        ("alignment_count=2", "holds 0 of the 2"),
    ],
)
def test_invalid_settings_are_refused(rows, tmp_path, capsys, argument, message):
    alignment = f"alignment={write_fasta(tmp_path / 'gene.fasta', rows)}"
    assert (
        main(["experiment=pairwise", "executor=serial", f"output={tmp_path}/out", alignment, argument]) == 2
    )
    assert message in capsys.readouterr().err
