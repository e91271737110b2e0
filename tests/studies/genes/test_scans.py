"""Runs over several genes: failures, multiple testing, task planning and resuming."""

import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from Bio import SeqIO
from scipy.stats import false_discovery_control

from evobatch.errors import InputError
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.genes import Settings, study, tasks

SEQUENCES = {record.id: str(record.seq) for record in SeqIO.parse(EXAMPLE_DIRECTORY / "gene.fasta", "fasta")}
SIX_TAXA = ["sp01", "sp02", "sp03", "sp05", "sp07", "sp11"]


def format_example_slice(taxa, start, stop):
    """Return FASTA text with the codons from index `start` up to `stop` of the example's `taxa`."""
    return "".join(f">{taxon}_g1\n{SEQUENCES[taxon][3 * start : 3 * stop]}\n" for taxon in taxa)


@pytest.fixture
def genes(tmp_path):
    """A directory with two valid genes, a protein, a gene with one trait state, and a Markdown file."""
    (directory := tmp_path / "genes").mkdir()
    (directory / "a.fasta").write_text(format_example_slice(SIX_TAXA, 0, 40))
    (directory / "b.fa.gz").write_bytes(gzip.compress(format_example_slice(SIX_TAXA[1:], 40, 140).encode()))
    (directory / "broken.fasta").write_text(">sp01\nMKVLEEF\n>sp02\nMKVLEEF\n")
    (directory / "dry.fasta").write_text(format_example_slice(["sp03", "sp04", "sp05", "sp11"], 140, 170))
    (directory / "notes.md").write_text("Not a gene.")
    return directory


def test_invalid_genes_get_a_status_and_do_not_affect_the_others(run, genes):
    outcome, dataset = run(example="true", alignment=genes)
    summary = pd.read_csv(outcome.output_directory / "summary.csv", index_col="gene")
    assert not outcome.failures
    assert dataset.gene.values.tolist() == sorted(summary.index) == ["a", "b", "broken", "dry"]
    assert summary.status["a"] == summary.status["b"] == "ok"
    assert "protein" in summary.status["broken"]
    assert "only one state" in summary.status["dry"]
    np.testing.assert_allclose(dataset.q_value[:2, 0], false_discovery_control(dataset.p_value[:2, 0]))
    assert dataset.q_value[2:].isnull().all()

    single_gene = run(example="true", alignment=genes / "b.fa.gz")[1]
    xr.testing.assert_equal(dataset.estimate.sel(gene=["b"]), single_gene.estimate)
    xr.testing.assert_equal(dataset.site_posterior[dataset.site_gene == 1], single_gene.site_posterior)
    assert pd.read_csv(outcome.output_directory / "sites.csv").groupby("gene").site.max().to_dict() == {
        "a": 40,
        "b": 100,
    }


def test_concatenating_blocks_changes_nothing(run, genes, monkeypatch):
    concatenated = run(example="true", alignment=genes, models="[m0,pgbsm_null]")[1]
    monkeypatch.setattr(study.GeneStudy, "has_small_blocks", False)
    unconcatenated = run(example="true", alignment=genes, models="[m0,pgbsm_null]")[1]
    xr.testing.assert_equal(concatenated.drop_vars("fit_seconds"), unconcatenated.drop_vars("fit_seconds"))


def test_several_traits_share_one_test_family_and_fail_independently(run, genes, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TRAITS_PER_TASK", 2)
    rows = [f"{taxon},{taxon < 'sp03'},{taxon in ('sp03', 'sp11')},{taxon < 'sp03'}\n" for taxon in SEQUENCES]
    (table := tmp_path / "traits.csv").write_text("taxon,early,odd,again\n" + "".join(rows))
    outcome, dataset = run(example="true", alignment=genes / "[ad]*", phenotypes=table)
    assert (dataset.trait_status == "ok").values.tolist() == [[True, True, True], [False, True, False]]
    assert dataset.status.values.tolist() == ["ok", "ok"]
    for name in ("log_likelihood", "site_posterior", "branch_change_posterior"):
        np.testing.assert_array_equal(dataset[name].sel(trait="early"), dataset[name].sel(trait="again"))
    summary = pd.read_csv(outcome.output_directory / "summary.csv")
    tested = summary.dropna(subset="p_value")
    assert (len(summary), len(tested)) == (6, 4)
    np.testing.assert_allclose(tested.q_value, false_discovery_control(tested.p_value))


def test_models_without_a_test_get_a_row_each(run, genes):
    outcome, dataset = run(example="true", alignment=genes, models="m0")
    summary = pd.read_csv(outcome.output_directory / "summary.csv")
    np.testing.assert_allclose(summary.omega, dataset.estimate.sel(model="m0", parameter="omega"))
    assert summary.omega.notna().tolist() == [True, True, False, True]


def test_check_lists_each_invalid_gene_and_fails_if_all_are_invalid(check_settings, genes):
    problems = check_settings(example="true", alignment=genes)[1]
    assert [problem.partition(": ")[0] for problem in problems] == [
        f"{genes}/broken.fasta",
        f"{genes}/dry.fasta",
    ]
    with pytest.raises(InputError, match="None of the 4 genes"):
        check_settings(example="true", alignment=genes, name_pattern="g1")


def test_genes_with_equal_file_names_get_distinct_labels_and_costs_by_length(tmp_path):
    for directory, length in (("x", 10), ("y", 200)):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "aligned.fa").write_text(format_example_slice(SIX_TAXA, 0, length))
    short, long = next(
        Settings(example=True, alignment=tmp_path / "*" / "*.fa").open_study().iter_task_rounds({})
    )
    assert (short.label, long.label) == ("x/aligned.fa", "y/aligned.fa")
    assert long.estimated_seconds > short.estimated_seconds


def test_a_resumed_scan_repeats_only_what_failed_or_changed(run, genes, tmp_path, monkeypatch):
    settings = {"example": "true", "alignment": genes, "models": "m0", "output": tmp_path / "output"}
    read_content, dispatched_genes, failing_genes = tasks.GeneFile.read_content, [], {"dry"}

    def build_arguments(self, gene, job):
        dispatched_genes.append(gene.name)
        return (None if gene.name in failing_genes else read_content(gene)), self.pickled_input_config, job

    monkeypatch.setattr(tasks.GeneTaskPlanner, "_build_arguments", build_arguments)
    outcome, before = run(**settings)
    assert len(outcome.failures) == 1
    failing_genes.clear()
    dispatched_genes.clear()
    (genes / "a.fasta").write_text(format_example_slice(SIX_TAXA, 0, 50))
    outcome, after = run(**settings)
    assert (sorted(dispatched_genes), outcome.failures) == (["a", "dry"], [])
    assert (before.site_count.values.tolist(), after.site_count.values.tolist()) == (
        [40, 100, 0, 0],
        [50, 100, 0, 30],
    )
