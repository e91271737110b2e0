"""The calibrated trait test, which is the default, from the settings to the tables."""

import numpy as np
import pandas as pd
import pytest
from Bio import SeqIO
from Bio.Seq import Seq

from evobatch import write_report
from evobatch.errors import InputError
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.genes import Settings

SEQUENCES = {record.id: str(record.seq) for record in SeqIO.parse(EXAMPLE_DIRECTORY / "gene.fasta", "fasta")}
TRUE_SITES = {
    int(site)
    for row in (EXAMPLE_DIRECTORY / "README.md").read_text().splitlines()[-2:]
    for site in row.split("|")[2].split(",")
}
FAST_SETTINGS = {"example": "true", "standard_errors": "false"}


def write_fasta(path, sequences):
    """Write `sequences`, a mapping from name to sequence, to the FASTA file `path`, and return `path`."""
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items()))
    return path


@pytest.fixture(scope="module")
def scan(run, tmp_path_factory):
    """The outcome, dataset and input directory of a scan of the example and ten samples of its null sites."""
    directory, rng = tmp_path_factory.mktemp("genes"), np.random.default_rng(1)
    write_fasta(directory / "true.fasta", SEQUENCES)
    for number in range(10):
        sites = rng.choice(sorted(set(range(1, 301)) - TRUE_SITES), 40, replace=False)
        sequences = {
            name: "".join(row[3 * site - 3 : 3 * site] for site in sites) for name, row in SEQUENCES.items()
        }
        write_fasta(directory / f"null{number}.fasta", sequences)
    return *run(**FAST_SETTINGS, fit_genes="significant", alignment=directory, reference="sp03"), directory


def test_a_scan_fits_only_the_genes_that_reject(scan):
    outcome, dataset, _ = scan
    assert outcome.findings[0].startswith("1 of 11 genes are associated with habitat")
    (shift,) = (line for line in outcome.findings if "Across genes" in line)
    assert shift.index("lineages with habitat = cave is") < shift.index("lineages with habitat = surface")
    fitted = dataset.log_likelihood.notnull().all("model")
    assert dataset.gene[fitted].values.tolist() == ["true"]
    assert (
        dataset[["p_value", "relative_p_value", "site_score", "site_p_value"]]
        .notnull()
        .all()
        .to_dataarray()
        .all()
    )
    top = pd.read_csv(outcome.output_directory / "summary.csv").iloc[0]
    assert (top.gene, top.origins) == ("true", 4)
    assert top.chi_squared_p_value < 1e-20 < top.p_value <= top.relative_p_value < 0.05
    assert top.tree_length == pytest.approx(10.9, rel=0.2)


def test_discovered_sites_come_with_their_residues_and_substitutions(scan):
    all_sites = pd.read_csv(scan[0].output_directory / "sites.csv")
    assert all_sites.groupby("gene").size()[["true", "null0"]].tolist() == [600, 40]
    sites = all_sites.query("discovered")
    assert set(sites.gene) == {"true"}
    assert len(sites) >= 8 and sites.site.isin(TRUE_SITES).mean() > 0.8
    assert (sites.q_value <= 0.05).all()
    first = sites.iloc[0]
    cave_codons = [
        SEQUENCES[f"sp{number:02}"][3 * first.site - 3 : 3 * first.site] for number in (1, 2, 7, 8, 9, 13, 18)
    ]
    counts = pd.Series([str(Seq(codon).translate()) for codon in cave_codons]).value_counts()
    assert set(first.amino_acids.split(";")[0].split()[1:]) == {
        f"{name}{count}" for name, count in counts.items()
    }
    changes = pd.read_csv(scan[0].output_directory / "site_substitutions.csv")
    assert set(changes.site) == set(changes.reference_site) == set(sites.site)


def test_a_genes_p_value_does_not_depend_on_the_others(run, scan):
    single_gene = run(**FAST_SETTINGS, fit_genes="significant", alignment=scan[2] / "null3.fasta")
    assert single_gene[1].p_value.item() == scan[1].p_value.sel(gene="null3").item()
    assert single_gene[0].findings[0].startswith("No evidence of association")
    assert "model" not in single_gene[1].dims


def test_several_traits_are_fitted_separately(run, tmp_path):
    table = pd.read_csv(EXAMPLE_DIRECTORY / "traits.csv").assign(
        other=list("aabcabbaccabaabcab"), lone=["x"] * 2 + ["y"] * 16
    )
    table[["taxon", "other", "habitat", "lone"]].to_csv(tmp_path / "traits.csv", index=False)
    dataset = run(**FAST_SETTINGS, fit_genes="significant", phenotypes=tmp_path / "traits.csv")[1].squeeze()
    assert dataset.log_likelihood.notnull().all("model").values.tolist() == [False, True, False]
    assert dataset.site_discovered.any(["site", "component"]).values.tolist() == [False, True, False]
    assert dataset.p_value.sel(trait="lone") == 1


def test_one_origin_gives_the_lineages_test_and_rank(run):
    outcome, dataset = run(**FAST_SETTINGS, trait_taxa="[sp07,sp08,sp09]")
    assert outcome.findings[0].startswith("No association with phenotype can be shown: it has one origin")
    assert dataset.chi_squared_p_value.item() < 0.05
    assert dataset.lineage_rank.item() <= 4
    assert not dataset.site_discovered.any()


def test_a_foreground_from_the_trait_needs_both_tests(run):
    dataset = run(**FAST_SETTINGS, models="branch_site_b")[1]
    assert dataset.p_value.item() > 1e-4 > dataset.chi_squared_p_value.item()


def test_labels_fix_the_history(run, tmp_path):
    tree = (EXAMPLE_DIRECTORY / "species.nwk").read_text()
    for tip in ("sp01", "sp02", "sp07", "sp08", "sp09", "sp13", "sp18"):
        tree = tree.replace(tip, f"{tip}#1")
    (tmp_path / "tree.nwk").write_text(tree)
    dataset = run(**FAST_SETTINGS, tree=tmp_path / "tree.nwk", calibration="none")[1]
    assert np.flatnonzero(dataset.branch_change_posterior).tolist() == [0, 1, 6, 7, 8, 12, 17]
    with pytest.raises(InputError, match="history=trait"):
        run(**FAST_SETTINGS, tree=tmp_path / "tree.nwk", trait_taxa="[sp03,sp05]")


def test_sites_are_numbered_by_a_taxon_or_a_protein(run, tmp_path):
    gapped = SEQUENCES | {"sp02": "------NNN" + SEQUENCES["sp02"][9:30] + "---" + SEQUENCES["sp02"][33:]}
    settings = {"example": "true", "models": "m0", "alignment": write_fasta(tmp_path / "gene.fasta", gapped)}
    by_taxon = run(**settings, reference="sp02", complete_columns="true")[1].reference_site
    assert by_taxon.sel(site=[4, 10, 12]).values.tolist() == [2, 8, 9]
    protein = str(Seq(SEQUENCES["sp05"]).translate())
    write_fasta(tmp_path / "protein.fasta", {"p": "MKWW" + protein[:100] + protein[110:] + "*"})
    by_protein = run(**settings, reference=tmp_path / "protein.fasta")[1].reference_site
    np.testing.assert_array_equal(by_protein.sel(site=[1, 105, 200]), [5, np.nan, 194])
    write_fasta(tmp_path / "protein.fasta", {"p": protein[::-1]})
    with pytest.raises(InputError, match="not the reference's protein"):
        run(**settings, reference=tmp_path / "protein.fasta")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replicates": 18}, "Allow at least 19"),
        ({"fit_genes": "significant", "calibration": "none"}, "Use experiment=pgbsm"),
        ({"calibration": "none", "hypotheses": "bw"}, "`hypotheses` is a setting of calibration=traits"),
        ({"calibration": "none", "replicates": 50}, "need calibration"),
        ({"component_tests": "true", "hypotheses": "bw"}, "must include"),
        ({"reference": "sp1"}, "neither a file nor a sequence"),
        ({"history": "labels"}, "needs a tree with #1"),
    ],
)
def test_inconsistent_settings_are_rejected(check_settings, settings, message):
    with pytest.raises(InputError, match=message):
        check_settings(**FAST_SETTINGS, **settings)


def test_a_large_scan_keeps_the_amino_acids_of_discovered_sites_alone(run, monkeypatch):
    monkeypatch.setattr("evobatch.studies.genes.blocks.MAX_ANALYSES_WITH_RESIDUES", 0)
    outcome, dataset = run(**FAST_SETTINGS, fit_genes="significant", replicates=999)
    assert "site_amino_acids" not in dataset
    assert dataset.discovery_amino_acids.size
    assert "Discovered sites" in write_report(outcome.output_directory).read_text()


def test_blocks_depend_only_on_the_task_results():
    """A study that never listed its rounds finds the recalibrated tests and the deferred fits."""
    settings = Settings(example=True, standard_errors=False, fit_genes="significant", stop_after=10**6)
    results, round_sizes = {}, []
    for replicates in (10_000, 10_500):
        settings = settings.model_copy(update={"replicates": replicates})
        for tasks in settings.open_study().iter_task_rounds(results):
            new_tasks = [task for task in tasks if task.key not in results]
            results.update({task.key: task.function(*task.build_arguments()) for task in new_tasks})
            round_sizes.append(len(new_tasks))
    assert round_sizes == [1, 0, 1, 0, 1, 0]
    block = next(settings.open_study().iter_blocks(results))
    assert block["calibration_replicates"].item() == 10_500
    assert np.isfinite(block["log_likelihood"]).all()
