"""The site models M2a and M8, beside those of another release.

python -m benchmarks.site_model_speed CHECKOUT [GENE_COUNT]

CHECKOUT is a directory with the source of a release that has no confirmation, such as 0.2.0.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.common import ROOT, get_data_directory, run_command, write_result


def time_site_models(checkout, gene_paths, *overrides):
    """Return the CPU seconds of the release in `checkout` on `gene_paths`, and its log-likelihoods.

    `overrides` are further settings. The log-likelihoods are a DataArray by gene and model.
    """
    with tempfile.TemporaryDirectory() as directory:
        genes, output = Path(directory, "genes"), Path(directory, "output")
        genes.mkdir()
        for path in gene_paths:
            shutil.copy(path, genes)
        tree = get_data_directory() / "genes_mammals" / "tree.nwk"
        settings = ("experiment=pgbsm", "models=[m2a,m8]", "executor=serial", *overrides)
        files = (f"alignment={genes}", f"tree={tree}", f"output={output}")
        cost = run_command([sys.executable, str(checkout / "launch.py"), *settings, *files])
        return cost.cpu, xr.load_dataset(output / "results.nc")["log_likelihood"]


def main(checkout, gene_count="8"):
    """Time the release in the directory `checkout`, and then this one, on `gene_count` mammalian genes."""
    paths = sorted((get_data_directory() / "genes_mammals" / "genes").iterdir())
    sample = [paths[index] for index in np.linspace(20, len(paths) - 1, int(gene_count), dtype=int)]
    smallest_path = min(paths, key=lambda path: path.stat().st_size)
    results = []
    for directory, *overrides in ((Path(checkout).resolve(),), (ROOT, "confirm=false")):
        time_site_models(directory, [smallest_path], *overrides)  # compiles the kernels
        results.append(time_site_models(directory, sample, *overrides))
    (old_seconds, old_values), (seconds, values) = results
    differences = values - old_values
    write_result(
        "codon-speed-site-release",
        "M2a and M8 against an earlier release",
        "CPU seconds of the whole command `models=[m2a,m8]` on evenly spaced genes of about 80 mammals, with "
        "start-up, the nulls, standard errors, sites and the report, and without confirmation.",
        ["Genes", "Earlier release", "This release", "Ratio", "Change of the log-likelihoods"],
        [
            (
                len(sample),
                f"{old_seconds:.1f}",
                f"{seconds:.1f}",
                f"{old_seconds / seconds:.1f}",
                f"{float(differences.min()):+.3f} to {float(differences.max()):+.3f}",
            )
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
