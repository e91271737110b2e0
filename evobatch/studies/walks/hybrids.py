"""The crosses of the walk study: which replicates are paired, and what is reported of their hybrids."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from evobatch.fgm.crosses import CROSSES, compute_hybrid_fitness
from evobatch.fgm.model import GeometricModel
from evobatch.fgm.simulation.replicates import ArraysByName, simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.studies.walks.statistic_rows import StatisticRow, compute_mean_row


def cross_replicates(
    model: GeometricModel, criteria: WalkCriteria, key: int, replicates: range, arrays: ArraysByName
) -> ArraysByName:
    """Cross each odd replicate with the one before it.

    Parameters
    ----------
    model, criteria, key
        The model, the definition of a walk and the key of the random streams that gave `arrays`.
    replicates
        The numbers of the first replicates of `arrays`, whose odd members are crossed.
    arrays
        Output of `simulate_walks` with `all_mutations`. It supplies `extinct` and the mutation count
        `walk_length` by replicate, and their effects, `substitution_vector` (mutations, dimensions).

    Returns
    -------
    dict of ndarray
        The labels `pair` and `cross`, and `hybrid_fitness`, `hybrid_fitness_error` and `hybrid_log_fitness`
        with shape (pairs, crosses). They are NaN if either replicate is extinct.
    """
    batches = [arrays]
    if replicates.start % 2:  # the partner belongs to another chunk, so it is simulated again
        partner = range(replicates.start - 1, replicates.start)
        batches.insert(0, simulate_walks(model, criteria, key, partner, model.generations, True))
    vectors, mutation_counts, is_extinct = (
        np.concatenate([batch[name] for batch in batches])
        for name in ("substitution_vector", "walk_length", "extinct")
    )
    lines = np.split(vectors, np.cumsum(mutation_counts)[:-1])
    pairs = np.arange(replicates.start // 2, replicates.stop // 2)
    results = np.full((3, len(pairs), len(CROSSES)), np.nan)
    for row, pair in enumerate(pairs.tolist()):
        if not is_extinct[2 * row : 2 * row + 2].any():
            results[:, row] = compute_hybrid_fitness(model, lines[2 * row], lines[2 * row + 1], key, pair)
    names = ("hybrid_fitness", "hybrid_fitness_error", "hybrid_log_fitness")
    return {"pair": pairs, "cross": np.array(CROSSES), **dict(zip(names, results, strict=True))}


def iter_hybrid_rows(dataset: xr.Dataset) -> Iterator[StatisticRow]:
    """Yield each cross's mean fitness in `dataset`, and that relative to the mean of the pair's parents.

    The rows are `hybrid_fitness` for each cross, and then `hybrid_relative_fitness`. `dataset` supplies
    `hybrid_fitness` (pair, cross), whose first two crosses are the parents; without it there are no rows.
    """
    if "hybrid_fitness" not in dataset:
        return
    fitness = dataset["hybrid_fitness"].values
    parent_fitness = fitness[:, :2].mean(axis=1, keepdims=True)
    relative_fitness = fitness / np.where(parent_fitness > 0, parent_fitness, np.nan)
    for statistic, values in (("hybrid_fitness", fitness), ("hybrid_relative_fitness", relative_fitness)):
        for cross, column in zip(dataset["cross"].values, values.T, strict=True):
            yield compute_mean_row(statistic, column, cross)


def describe_hybrids(rows: list[StatisticRow]) -> list[str]:
    """Return a list of one sentence on the hybrids' fitness, or an empty list if no pair was crossed.

    Of the summary `rows`, it reads those of the statistic `hybrid_relative_fitness`, whose group is the
    cross.
    """
    by_cross = {row.group: row for row in rows if row.statistic == "hybrid_relative_fitness" and row.n}
    if not by_cross:
        return []
    backcross = (by_cross["backcross1"].value + by_cross["backcross2"].value) / 2
    return [
        f"In {by_cross['f2'].n:,} crosses between replicates, the offspring's fitness relative to the "
        f"parents' mean was {by_cross['f1'].value:.3f} in the F1, {by_cross['f2'].value:.3f} in the F2 and "
        f"{backcross:.3f} in the backcrosses."
    ]
