"""Every kind of key, swept in every study, merges, and gives each point what a run of its own gives."""

import json
import re
from pathlib import Path

import pytest

import evobatch
from evobatch.cli import main
from evobatch.report.catalogue import format_grid_summary
from evobatch.results.results_io import read_attributes
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY

BASE_ARGUMENTS = {
    "walks": "experiment=fgm2d generations=1500 mutation.rate=1e-4 population.size=500 replicates=30",
    "paths": "experiment=paths table=two.csv",
    "genes": "experiment=pgbsm alignment=genes/a.fa tree=tree.nwk phenotypes=traits.csv",
    "simulations": "experiment=power ~sweep tree=marked.nwk sites=25 replicates=1",
    "pairwise": "experiment=pairwise alignment=genes/a.fa",
    "site_fitness": "experiment=site_fitness alignment=genes/a.fa tree=tree.nwk mutation_sites=10",
}
# By study: a key, its two values, and any other arguments.
SWEEPS = {
    "walks": [
        "experiment fgm2d fgm2d_haploid",
        "inference none pa",
        "replicates 40 20",
        "walk.mutations 2 3",
        "record_every 100 70",
        "trajectories [] [0,1]",
        "all_mutations true false",
        "population {ploidy:1} {size:300,ploidy:2}",
        "validation.generations null 900 validation.replicates=2",
    ],
    "paths": ["table three.csv two.csv", "dominance null 1.2", "target 01 11", "fixation kimura equal"],
    "genes": [
        "models pgbsm m0",
        "traits [one,two] [two]",
        "traits [one] [two]",
        "alignment genes genes/b.fa models=m0",
        "calibration traits none traits=one",
        "components [cw] [rcw,bw] traits=one",
        "component_tests true false traits=one",
        "outgroup [] [t0,t1] models=m0",
        "genetic_code 1 4 models=m0",
        "significance 0.9 0.05 traits=one",
    ],
    "pairwise": ["alignment genes genes/b.fa", "standard_errors true false"],
    "simulations": [
        "sites 30 20 analyse=false",
        "analyse true false",
        "models m0 pgbsm",
        "replicates 2 1 analyse=false write_alignments=true",
        "parameters {omega:0.2} {omega:2} generator=m0 analyse=false",
    ],
    "site_fitness": ["alignment genes/b.fa genes/a.fa", "penalty 0.1 0.01"],
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("genes").mkdir()
    records = [record.split() for record in (EXAMPLE_DIRECTORY / "gene.fasta").read_text().split(">")[1:7]]
    for name, columns in {"a": slice(0, 75), "b": slice(90, 150)}.items():
        Path(f"genes/{name}.fa").write_text(
            "".join(f">t{i}\n{''.join(record[1:])[columns]}\n" for i, record in enumerate(records))
        )
    tree = "(((t0:.2,t1:.2)#1:.2,t2:.3):.1,(t3:.2,(t4:.1,t5:.1):.2):.1);"
    Path("marked.nwk").write_text(tree)
    Path("tree.nwk").write_text(tree.replace("#1", ""))
    Path("traits.csv").write_text(
        "taxon,one,two\n" + "".join(f"t{i},{i < 2},{i % 3 == 0}\n" for i in range(6))
    )
    for name, loci in {"two": 2, "three": 3}.items():
        rows = (f"{code:0{loci}b},{1 + code / 10}\n" for code in range(2**loci))
        Path(f"{name}.csv").write_text("genotype,fitness\n" + "".join(rows))


def iter_sweep_cases():
    for study, sweeps in SWEEPS.items():
        for number, sweep in enumerate(sweeps):
            is_quick = study in ("genes", "paths") and number == 0
            yield pytest.param(study, sweep, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.filterwarnings("error:invalid value encountered in cast")
@pytest.mark.parametrize(("study", "sweep"), list(iter_sweep_cases()))
def test_a_grid_merges(study, sweep):
    key, first, second, *overrides = sweep.split()
    arguments = [*BASE_ARGUMENTS[study].split(), *overrides, "executor=serial", "report=false"]
    assert main(["-m", *arguments, f"{key}={first},{second}", "output=grid"]) == 0
    assert main([*arguments, f"{key}={second}", "output=alone"]) == 0
    label = re.escape(f"[{key.replace('.', '_')}={second}] ")
    in_grid, in_single_run = (
        json.loads(read_attributes(Path(name))["findings"]) for name in ("grid", "alone")
    )
    assert [re.sub(label, "", line) for line in in_grid if re.match(label, line)] == in_single_run
    with evobatch.open_results("grid") as grid, evobatch.open_results("alone") as single_run:
        point = grid.isel({key.replace(".", "_"): 1})
        assert set(evobatch.figure_names(point)) >= set(evobatch.figure_names(single_run))
        assert format_grid_summary(grid)
