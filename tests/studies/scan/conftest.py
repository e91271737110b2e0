import numpy as np
import pytest

import evobatch
from tests.studies.scan.genomes import NEWICK, TRAITS, simulate_cave_genome, write_genes


@pytest.fixture(scope="session")
def genes():
    return simulate_cave_genome()


@pytest.fixture(scope="session")
def genome_map(genes):
    return evobatch.map_substitutions(genes, NEWICK)


@pytest.fixture(scope="session")
def inputs(genes, tmp_path_factory):
    """The settings that name the cave genome's files. Its trait table also has a mass and a made-up trait."""
    directory, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(5)
    write_genes(directory / "genes", genes)
    (directory / "genes" / "m_broken.fasta").write_text(">s0\nLEFP\n>s1\nLEF\n")
    (directory / "tree.nwk").write_text(NEWICK)
    TRAITS.assign(mass=rng.lognormal(5, 2, 32).round(1), coin=rng.integers(2, size=32)).to_csv(
        directory / "traits.csv"
    )
    null_sets = "".join(
        f"set{start}\t\t" + "\t".join(f"NULL{start + step}" for step in range(4)) + "\n"
        for start in range(36)
    )
    (directory / "sets.gmt").write_text(
        f"{null_sets}decay\tno link\tfaster1\tfaster2\tlost\tabsent\ntiny\t\tslower\n"
    )
    names = {"alignment": "genes", "tree": "tree.nwk", "phenotypes": "traits.csv", "gene_sets": "sets.gmt"}
    return {key: directory / name for key, name in names.items()} | {
        "traits": "habitat",
        "replicates": 255,
        "executor": "serial",
        "report": False,
    }


@pytest.fixture(scope="session")
def scan_directory(inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scan")
    evobatch.run("scan", inputs, output=directory).close()
    return directory


@pytest.fixture(scope="session")
def results(scan_directory):
    with evobatch.open_results(scan_directory) as dataset:
        return dataset.load()
