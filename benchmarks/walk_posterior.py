"""Calibration of `inference=posterior`: the claimed and the observed rate at which its best order is true.

python -m benchmarks.walk_posterior [WALKS [CASE ...]]    a case is an experiment with any overrides, in
quotes
"""

import sys
import time

import numpy as np

from benchmarks.common import format_table, load_walk_model
from evobatch.fgm.orders.posterior import compute_posterior
from evobatch.fgm.simulation.replicates import simulate_walks
from evobatch.numerics.seeds import compute_stream_key

KEY = compute_stream_key(1, "posterior benchmark")


def compute_calibration_row(case, walk_count):
    """Return the row for `walk_count` walks of `case`; z is observed less claimed, in standard errors."""
    (model, criteria), vectors = load_walk_model(*case.split()), []
    for start in range(0, 10**6, 1000):
        walks = simulate_walks(model, criteria, KEY, range(start, start + 1000), model.generations)
        vectors += list(walks["mutation_vector"][: walk_count - len(vectors)])
        if len(vectors) == walk_count:
            break
    compute_posterior(model, criteria, KEY, 0, vectors[0])
    start_seconds = time.process_time()
    probabilities = np.array([compute_posterior(model, criteria, KEY, *walk) for walk in enumerate(vectors)])
    milliseconds = 1e3 * (time.process_time() - start_seconds) / len(vectors)
    claimed = probabilities.max(axis=1)
    is_true = (probabilities[:, 0] == claimed) & (claimed > 0)
    cells = []
    for walks in (*np.array_split(np.argsort(claimed), 5), slice(None)):
        z = (is_true - claimed)[walks].sum() / np.sqrt((claimed * (1 - claimed))[walks].sum())
        cells.append(f"{100 * claimed[walks].mean():.1f}, {100 * is_true[walks].mean():.1f} (z = {z:+.1f})")
    return [f"`{case}`", len(vectors), *cells, f"{milliseconds:.0f}"]


if __name__ == "__main__":
    header = ["Claimed and observed %", "Walks", *(f"Fifth {n}" for n in range(1, 6)), "All", "CPU ms a walk"]
    print(format_table(header, []))
    for case in sys.argv[2:] or ("fgm2d_haploid", "fgm2d", "fgm25d"):
        row = compute_calibration_row(case, int(sys.argv[1]) if sys.argv[1:] else 3000)
        print(format_table(header, [row]).splitlines()[-1], flush=True)
