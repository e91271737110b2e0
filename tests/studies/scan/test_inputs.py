"""The files of a scan as users have them, and the errors for those that cannot be used."""

import numpy as np
import pytest
from Bio import Align, AlignIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

import evobatch
from evobatch.association.mapping.gene_map import GeneMap
from evobatch.cli import main
from evobatch.formats.molecular.sequence_files import decode_sequences
from evobatch.formats.trait_tables import read_traits
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from tests.studies.scan.genomes import NEWICK, TRAITS, TREE, write_genes


def load_only_gene(genome_map):
    return genome_map.load_gene(genome_map.entries[0].key)


@pytest.mark.parametrize(
    "layout", ["phylip", "phylip-relaxed", "phylip-sequential", "nexus", "clustal", "objects"]
)
def test_a_protein_maps_alike_in_every_format(genes, tmp_path, layout):
    records = [
        SeqRecord(Seq(row), name, annotations={"molecule_type": "protein"})
        for name, row in genes["lost"].items()
    ]
    alignment = Align.MultipleSeqAlignment(records)
    sources = [alignment, alignment.alignment]
    if layout != "objects":
        AlignIO.write(alignment, tmp_path / "gene.txt", layout)
        sources = [tmp_path / "gene.txt"]
    expected = load_only_gene(evobatch.map_substitutions({"gene": genes["lost"]}, NEWICK))
    for source in sources:
        assert (
            load_only_gene(evobatch.map_substitutions({"gene": source}, NEWICK)).content == expected.content
        )


def test_stops_and_frameshifts_are_counted_and_masked():
    alignment = decode_sequences((EXAMPLE_DIRECTORY / "gene.fasta").read_bytes())
    codons = {
        name: [row[start : start + 3] for start in range(0, len(row), 3)]
        for name, row in zip(alignment.names, alignment.rows, strict=True)
    }
    codons["sp01"][10:200:10] = ["TAA", "TAG"] * 9 + ["TGA"]
    codons["sp02"][50], codons["sp03"][60], codons["sp04"][70:80] = "A!!", "XXX", ["XXX"] * 10
    codons["sp05"][0], codons["sp06"][-1] = "!!G", "TAG"
    for row in codons.values():
        row[5] = "TGA"  # selenocysteine
    genome_map = evobatch.map_substitutions(
        {"gene": {name: "".join(row) for name, row in codons.items()}}, EXAMPLE_DIRECTORY / "species.nwk"
    )
    gene, names = load_only_gene(genome_map), genome_map.tree.tip_names
    assert {names[tip]: gene.stop_counts[tip] for tip in np.flatnonzero(gene.stop_counts)} == {"sp01": 19}
    assert {names[tip] for tip in np.flatnonzero(gene.frameshift_counts)} == {"sp02", "sp03"}
    assert (GeneMap.from_bytes(gene.content).base_sets[names.index("sp02"), 50] == 15).all()


@pytest.mark.parametrize(
    "name", ["{}.nwk", "{}_tree.txt", "{}.fasta.treefile", "RAxML_bestTree.{}", "one file"]
)
def test_gene_trees_are_matched_by_name(genes, tmp_path, name):
    if name == "one file":
        (path := tmp_path / "trees.txt").write_text(f"slower\t{NEWICK}\nlost\t{NEWICK}\n")
    else:
        for gene in ("slower", "lost"):
            ((path := tmp_path) / name.format(gene)).write_text(NEWICK)
    genome_map = evobatch.map_substitutions(
        {gene: genes[gene] for gene in ("slower", "lost", "faster1")}, NEWICK, gene_trees=path
    )
    *mapped, unmapped = (genome_map.load_gene(entry.key) for entry in genome_map.entries)
    assert all(GeneMap.from_bytes(gene.content).gene_tree for gene in mapped)
    assert "has no tree in gene_trees" in unmapped.reason


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2", "40", "17", "9", "31", "25", "12", "NA"], [2, 40, 17, 9, 31, 25, 12, None]),
        (["1,5", "2,25", "3", "4,125", "-1", "6", "7", "8"], [1.5, 2.25, 3, 4.125, -1, 6, 7, 8]),
        (["1,500.5", "999", "2.5", "-999", "3e3", "6", "7", "8"], [1500.5, 999, 2.5, None, 3000, 6, 7, 8]),
        (["0", "1", "2", "1", "0", "2", "1", "0"], "categorical"),
        (["1,500", "999", "25", "12", "3", "6", "7", "8"], "decimals or thousands"),
        (["1.5", "12 kg", "2.5", "12", "3", "6", "7", "8"], "'12 kg', which is no number"),
    ],
)
def test_numbers_are_measurements_unless_they_are_few_codes(tmp_path, cells, expected):
    taxa, path = TREE.tip_names[:8], tmp_path / "traits.csv"
    path.write_text(
        "taxon;size\n" + "".join(f"{taxon};{cell}\n" for taxon, cell in zip(taxa, cells, strict=True))
    )
    if isinstance(expected, list):
        table = read_traits(path, taxa, trait_type="auto")
        assert [float(state) if state else None for (state,) in table.states_by_taxon.values()] == expected
    elif expected == "categorical":
        assert not read_traits(path, taxa, trait_type="auto").continuous_traits
    else:
        with pytest.raises(evobatch.InputError, match=expected):
            read_traits(path, taxa, trait_type="auto")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("mixed", "mix proteins (lost) and codons (dna)"),
        ("covariates=constant", "constant has only one state"),
        ("covariates=[mass,grams]", "the covariate grams is collinear with mass"),
        ("covariates=cave", "the trait is collinear with cave"),
        ("covariates=mas", "Did you mean mass"),
        ("gene_sets=sets.gmt", "no set has 3 or more of the scan's genes"),
        ("gene_sets=tree.nwk", "is not a GMT file"),
        ("gene_trees=lost.nwk", "belong to no species of `tree`: stranger"),
        ("traits=mass trait_type=categorical", "has 32 different numbers"),
        ("traits=mass tree=labelled.nwk", "cannot fix the history of a continuous trait"),
        ("components=cw", "setting of the codon models"),
        ("reference=s99", "neither a file nor a species"),
    ],
)
def test_bad_input_is_refused_before_any_mapping(genes, tmp_path, monkeypatch, capsys, case, message):
    monkeypatch.chdir(tmp_path)
    write_genes(
        tmp_path / "genes",
        {"lost": genes["lost"]} | ({"dna": {"s0": "ATGAAA", "s1": "ATGAGA"}} if case == "mixed" else {}),
    )
    masses = np.arange(32) ** 2 + 0.5
    TRAITS.assign(constant=1, mass=masses, grams=1000 * masses, cave=TRAITS.habitat == "cave").to_csv(
        "traits.csv"
    )
    texts = {
        "tree.nwk": NEWICK,
        "labelled.nwk": NEWICK.replace("s0:", "s0#1:"),
        "lost.nwk": f"({NEWICK[:-1]},stranger);",
        "sets.gmt": "eye\t\tLIM2\tMIP\tRHO\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    settings = {
        "alignment": "genes",
        "tree": "tree.nwk",
        "phenotypes": "traits.csv",
        "traits": "habitat",
        "output": "scan",
    }
    settings |= dict(word.split("=") for word in case.split() if "=" in word)
    assert main(["experiment=scan", *(f"{key}={value}" for key, value in settings.items())]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "scan").exists()
