"""Runs of a single gene: results, accepted input variants and input errors."""

import re

import numpy as np
import pandas as pd
import pytest
from Bio import SeqIO

from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY

FASTA, NEWICK, TRAITS = (
    (EXAMPLE_DIRECTORY / name).read_text() for name in ("gene.fasta", "species.nwk", "traits.csv")
)
INNER_CLADE = "((((sp07,(sp08,sp09)),sp10),(sp11,sp12)),((sp13,(sp14,sp15)),((sp16,sp17),sp18)))"
UNROOTED = f"(((sp01,sp02),(sp03,sp04)),(sp05,sp06),{INNER_CLADE});"


@pytest.fixture(scope="module")
def example(run):
    return run(experiment="pgbsm_example")


@pytest.fixture
def write_files(tmp_path):
    """A function that writes texts by setting name, and returns settings that default to the example."""

    def write_inputs(**texts):
        for key, text in texts.items():
            (tmp_path / key).write_text(text)
        return {"example": "true"} | {key: tmp_path / key for key in texts}

    return write_inputs


def test_the_example_finds_the_sites_that_were_simulated(example):
    outcome, dataset = example
    assert outcome.findings[0].startswith("Evidence of")
    assert dataset.q_value.item() == dataset.p_value.item() < 0.005
    sites = pd.read_csv(outcome.output_directory / "sites.csv")
    true_site_lists = re.findall(r"\| (?:cw|bw) \| (.*) \|", (EXAMPLE_DIRECTORY / "README.md").read_text())
    discovered = set(sites.site[sites.discovered])
    assert len(discovered) > 10
    assert len(discovered - set(map(int, ",".join(true_site_lists).split(",")))) <= 2


def test_the_dataset_describes_the_tree_and_the_sites_without_the_input_files(example):
    outcome, dataset = example
    tree = parse_newick(dataset.fitted_tree.sel(model="pgbsm").item())
    is_cave = dataset.taxon_state.sel(taxon=list(tree.tip_names), trait="habitat").values == "cave"
    changed = np.flatnonzero(dataset.branch_change_posterior > 0.5)
    assert tree.sum_over_descendant_tips(is_cave)[changed].tolist() == [1, 1, 2, 3]
    assert not tree.sum_over_descendant_tips(~is_cave)[changed].any()
    branches = pd.read_csv(outcome.output_directory / "branches.csv").query("change_posterior > 0.5")
    assert branches.branch.tolist() == [
        "sp13",
        "sp18",
        "ancestor of sp01 and sp02",
        "ancestor of sp07 and sp09",
    ]

    proteins = {
        record.id: record.seq.translate() for record in SeqIO.parse(EXAMPLE_DIRECTORY / "gene.fasta", "fasta")
    }
    assert dataset.discovery_site.size == dataset.discovered_sites.item()
    for site, amino_acids in zip(
        dataset.discovery_site.values, dataset.discovery_amino_acids.values, strict=True
    ):
        assert amino_acids == "".join(proteins[tip][site - 1] for tip in tree.tip_names)


def test_irregular_files_give_the_same_result_with_their_original_site_numbers(example, run, write_files):
    records = list(SeqIO.parse(EXAMPLE_DIRECTORY / "gene.fasta", "fasta"))[::-1]
    irregular_inputs = write_files(
        alignment="".join(
            f">gene7|{record.id.upper()} note\n---{record.seq.lower()}TAA\n" for record in records
        ),
        tree=UNROOTED.replace("sp06", "(sp06,extinct)"),
        phenotypes=TRAITS.replace(",", ";").replace("taxon;habitat\n", ""),
    )
    outcome, dataset = run(
        **irregular_inputs, name_pattern=r"\|(\S+)", outgroup="[sp01,sp02,sp03,sp04,sp05,sp06,extinct]"
    )
    expected = example[1]
    np.testing.assert_allclose(dataset.log_likelihood, expected.log_likelihood, atol=0.01, rtol=0)
    assert dataset.discovery_site.values.tolist() == (expected.discovery_site.values + 1).tolist()
    assert "Tips with no sequence were pruned from the tree: extinct." in outcome.warnings


def test_the_foreground_comes_from_labels_or_else_from_the_trait(run, write_files):
    labelled = UNROOTED.replace("sp02)", "sp02){T}").replace("sp09))", "sp09)){T}").replace("sp03", "sp03{R}")
    labelled = labelled.replace("sp13", "sp13{T}").replace("sp18", "sp18{T}")
    from_labels = run(**write_files(tree=labelled), models="branch_site_a", foreground="T")[1]
    from_trait = run(example="true", models="branch_site_a")[1]
    assert from_labels.branch_foreground.sum() == from_trait.branch_foreground.sum() == 4
    assert from_labels.lrt_statistic.item() == pytest.approx(from_trait.lrt_statistic.item(), abs=0.01)


def test_numbered_tips_and_a_name_table(check_settings, write_files):
    settings = write_files(
        alignment=FASTA.replace(">sp", ">accession"),
        tree=re.sub("sp0?", "", UNROOTED),
        name_table="".join(f"accession{number:02},sp{number:02}\n" for number in range(1, 19)),
    )
    plan, problems = check_settings(**settings, outgroup="5")
    assert (plan[1], problems) == ("Trait habitat: 7 cave, 11 surface.", [])


@pytest.mark.parametrize(
    ("texts", "settings", "causes"),
    [
        ({"tree": UNROOTED}, {}, ["unrooted .* outgroup=TAXON"]),
        ({"tree": UNROOTED}, {"outgroup": "sp1"}, [r"outgroup is not in the tree: sp1 \(near: sp1"]),
        ({"tree": UNROOTED}, {"outgroup": "midpoint"}, ["needs a tree with branch lengths"]),
        ({"phenotypes": TRAITS.replace("cave", "surface")}, {}, ["habitat has only one state"]),
        ({"phenotypes": TRAITS.replace("sp03", "sp3")}, {}, [r"not in the trait table: sp03 \(near: sp3\)"]),
        (
            {"alignment": FASTA.replace("sp03", "sp3").replace("sp12", "x")},
            {},
            [r"sp3 \(near: sp03\), x\. Tips"],
        ),
        ({"alignment": FASTA.replace("sp03", "sp04 copy")}, {}, ["several sequences for the tip sp04"]),
        ({"alignment": ">sp01\nATG\n>sp02\nATG\n>sp03\nAT-"}, {}, ["no differences"]),
        (
            {"tree": NEWICK.replace("sp01", "sp01{T}").replace("sp02", "sp02{R}")},
            {"models": "branch_site_a"},
            ["R, T"],
        ),
        ({}, {"models": "m0", "calibration": "traits"}, ["use calibration=bootstrap"]),
        ({}, {"alignment": "nowhere/*.fa"}, ["matches no file"]),
        ({}, {"trait_taxa": "[sp01,sp2]"}, ["unknown taxa: sp2"]),
        ({}, {"name_pattern": "sp("}, ["not a regular expression"]),
        (
            {"alignment": ">sp01\nATGA\n>sp02\nATGC\n", "tree": "((a,b),c", "phenotypes": "sp01,1\nsp02,1\n"},
            {},
            ["tree: .*still open", "phenotypes: .*only one state", "alignment: .*not divisible by three"],
        ),
        (
            {
                "alignment": FASTA.replace("sp03", "sp3"),
                "tree": UNROOTED,
                "phenotypes": TRAITS.replace("sp04", "s4"),
            },
            {},
            ["unrooted", "not in the tree: sp3", "not in the trait table: sp04"],
        ),
    ],
)
def test_every_input_problem_is_reported_before_any_task_runs(
    check_settings, write_files, texts, settings, causes
):
    with pytest.raises(InputError) as error:
        check_settings(**write_files(**texts), **settings)
    assert len(error.value.problems) == len(causes)
    assert all(map(re.search, causes, error.value.problems, strict=False)), error.value.problems


def test_the_missing_inputs_error_names_the_example(check_settings):
    with pytest.raises(InputError, match=r"(?s)alignment=.*tree=.*phenotypes=.*experiment=pgbsm_example"):
        check_settings()
