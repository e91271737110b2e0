"""The plan's expected time, memory and disk against what a run takes.

python -m benchmarks.plans [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.codon import simulate_gene
from benchmarks.common import get_data_directory, run_command, write_result
from evobatch.batch.budget import ResourceBudget
from evobatch.config.grid import load_experiment
from evobatch.formats.molecular.newick import format_newick


def write_simulated_gene(directory, taxon_count, codon_count):
    """Write a simulated gene of that size, with its tree and trait, to `directory`; return their settings."""
    alignment, tree, trait = simulate_gene(taxon_count, codon_count)
    sequences = zip(tree.tip_names, alignment.decode_sequences(), strict=True)
    contents = {
        "alignment": "".join(f">{name}\n{sequence}\n" for name, sequence in sequences),
        "tree": format_newick(tree),
        "phenotypes": pd.DataFrame({"taxon": tree.tip_names, "trait": trait}).to_csv(index=False),
    }
    paths = {key: directory / f"{key}{taxon_count}.txt" for key in contents}
    for key, path in paths.items():
        path.write_text(contents[key])
    return " ".join(["genetic_code=2", *(f"{key}={path}" for key, path in paths.items())])


def build_cases(directory):
    """Return the arguments of each run by name, after writing a landscape and two genes into `directory`."""

    def format_gene_arguments(name):
        files = {"alignment": "PEPC.alignment.fa", "tree": "PEPC.tree.nwk", "phenotypes": "phenotypes.csv"}
        return " ".join(f"{key}={get_data_directory() / name / file}" for key, file in files.items())

    rng = np.random.default_rng(0)
    rows = (f"{code:018b},{1 + code.bit_count() / 10 + rng.normal(0, 0.03):.4f}\n" for code in range(2**18))
    (directory / "table.csv").write_text("genotype,fitness\n" + "".join(rows))
    example = Path(__file__).parents[1] / "evobatch/studies/genes/example"
    return {
        "fgm2d": "experiment=fgm2d replicates=20000",
        "fgm25d": "experiment=fgm25d replicates=20000",
        "large populations": "experiment=fgm2d replicates=50 population.size=1e6",
        "long walks": "experiment=fgm2d replicates=4 generations=5e6 record_every=1 mutation.rate=1e-4",
        "paths, 18 loci": f"experiment=paths table={directory / 'table.csv'}",
        "mtdna": "experiment=mtdna",
        "pepc": f"experiment=pgbsm {format_gene_arguments('pepc')}",
        "pepc, M0": f"experiment=pgbsm {format_gene_arguments('pepc')} models=m0",
        "30,000 codons": f"experiment=pgbsm {write_simulated_gene(directory, 20, 30_000)}",
        "5,000 taxa, M1a": f"experiment=pgbsm {write_simulated_gene(directory, 5000, 50)} models=m1a",
        "pgbsm_sim2": "experiment=pgbsm_sim2 replicates=2",
        "site_fitness": f"experiment=site_fitness alignment={example}/gene.fasta tree={example}/species.nwk",
    }


def main(names):
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        for number, (name, text) in enumerate(build_cases(Path(temporary)).items()):
            if names and name not in names:
                continue
            output = Path(temporary, str(number))
            arguments = [*text.split(), "executor=serial", "report=false", f"output={output}"]
            experiment = load_experiment(arguments)
            plan = ResourceBudget.from_costs(
                [experiment.grid_points[0].open_study().estimate_cost()], experiment.run_settings
            ).cost
            cost = run_command([sys.executable, "launch.py", *arguments])
            disk = sum(path.stat().st_size for path in output.rglob("*"))
            pairs = [(plan.cpu_seconds, cost.cpu), (plan.task_memory_bytes / 1e6, cost.megabytes)]
            pairs.append((max(plan.disk_bytes / 1e6, 1), max(disk / 1e6, 1)))
            cells = (f"{expected:.0f} / {measured:.0f}" for expected, measured in pairs)
            rows.append([name, *cells, f"{plan.cpu_seconds / cost.cpu:.1f}"])
    if names:
        print(*rows, sep="\n")
        return
    method = (
        "Expected / measured, for the whole command in one process with warm kernels. Disk is at least 1 MB."
    )
    write_result(
        "batch-plans",
        "What the plan expects",
        method,
        ["Run", "CPU s", "Memory MB", "Disk MB", "CPU ratio"],
        rows,
    )


if __name__ == "__main__":
    main(sys.argv[1:])
