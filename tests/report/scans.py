"""Scan results from which the tests render reports."""

import json

import numpy as np
import xarray as xr

from evobatch.cli import main
from evobatch.codon.significance import compute_q_values
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY

INJECTION_GENE_NAME = "=<img src=x onerror=alert(1)>"
CODON_COUNT_BY_GENE = {INJECTION_GENE_NAME: 300, "flat": 40, "short": 240}


def run_small_scan(directory):
    """Run a scan in `directory`, and return its output directory.

    It has two significant genes of different lengths, a gene with no signal, and an unreadable gene.
    """
    (gene_directory := directory / "genes").mkdir()
    records = [
        record.split(maxsplit=1) for record in (EXAMPLE_DIRECTORY / "gene.fasta").read_text().split(">")[1:]
    ]
    for gene, codon_count in CODON_COUNT_BY_GENE.items():
        start = 3 * (81 if gene == "flat" else 300 - codon_count)
        lines = [
            f">{name}\n{''.join(bases.split())[start : start + 3 * codon_count]}\n" for name, bases in records
        ]
        (gene_directory / f"{gene}.fasta").write_text("".join(lines))
    (gene_directory / "broken.fasta").write_text(">sp01\nAT\n")
    input_overrides = [
        f"alignment={gene_directory}",
        f"tree={EXAMPLE_DIRECTORY / 'species.nwk'}",
        f"phenotypes={EXAMPLE_DIRECTORY / 'traits.csv'}",
    ]
    speed_overrides = ["replicates=1999", "standard_errors=false", "executor=serial", "report=true"]
    assert (
        main(
            [
                "experiment=pgbsm",
                "fit_genes=significant",
                *input_overrides,
                *speed_overrides,
                f"output={directory / 'out'}",
            ]
        )
        == 0
    )
    assert "report failed" not in (log := (directory / "out" / "run.log").read_text()), log
    return directory / "out"


def write_genome_results(scan_directory, output_directory, gene_count):
    """Write a results.nc of `gene_count` genes to `output_directory`.

    The genes of `scan_directory` are followed by copies of one of them, with random p-values and no sites.
    """
    small_scan = xr.load_dataset(scan_directory / "results.nc").drop_encoding()
    real_count, flat_index = small_scan.sizes["gene"], small_scan.indexes["gene"].get_loc("flat")
    genome = small_scan.isel(gene=[*range(real_count), *[flat_index] * (gene_count - real_count)])
    genome["gene"] = [
        *small_scan["gene"].values,
        *(f"ENSG{index:011}" for index in range(real_count, gene_count)),
    ]
    genome["p_value"][real_count:, 0] = np.random.default_rng(1).uniform(0.01, 1, gene_count - real_count)
    genome["q_value"][real_count:, 0] = compute_q_values(genome["p_value"].values[real_count:, 0])
    genome["significant"][real_count:] = 0
    genome.attrs["findings"] = json.dumps([f"{gene_count:,} genes."])
    output_directory.mkdir(exist_ok=True)
    genome.to_netcdf(output_directory / "results.nc")
