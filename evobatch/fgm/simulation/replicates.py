"""Simulate and analyse a range of replicates."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.model import GeometricModel, Matrix, Vector
from evobatch.fgm.rng import seed_stream, split_key_words
from evobatch.fgm.simulation.mutations import (
    MUTATION_COLUMN_COUNT,
    convert_mutation_records,
    record_mutation_counts,
    record_mutations,
)
from evobatch.fgm.simulation.population import (
    EPOCH_COPY_COUNT,
    EPOCH_FIRST_GENERATION,
    PopulationState,
    allocate_population,
    compute_log_mean_fitness,
)
from evobatch.fgm.simulation.walks import (
    EquilibriumRows,
    WalkCriteria,
    compute_max_deviation,
    find_ancestor_at_depth,
    find_top_allele,
    find_walk_end,
    record_equilibrium_states,
)
from evobatch.fgm.simulation.wright_fisher import (
    CAPACITY_EXCEEDED,
    EXTINCT,
    WrightFisherResult,
    run_wright_fisher,
)
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc

ArraysByName = dict[str, NDArray[Any]]
STATE_ROWS_PER_WALK = 256


class _ReplicateTable(NamedTuple):
    """Output columns with one row per replicate."""

    extinct: BoolArray
    log_mean_fitness: Matrix
    mutation_counts: IntArray  # has no columns unless it is requested
    final_log_mean_fitness: Vector
    final_allele_count: IntArray
    walk_length: IntArray
    analysed: BoolArray
    overdominant: BoolArray
    excluded: BoolArray
    has_hidden_allele: BoolArray
    has_hidden_allele_in_polymorphism: BoolArray
    # Set for analysed replicates only.
    t5: IntArray
    max_deviation: Vector
    mutation_vector: NDArray[np.float64]
    mutation_records: NDArray[np.float64]
    state_row_count: IntArray


class _StateTable(NamedTuple):
    """Output columns with one row per allele of each equilibrium state."""

    state_generation: IntArray
    state_allele: IntArray
    state_frequency: Vector
    state_mutations: IntArray
    state_hidden: BoolArray
    state_phenotype: Matrix


def simulate_walks(
    model: GeometricModel,
    criteria: WalkCriteria,
    key: int,
    replicates: range,
    record_every: int,
    all_mutations: bool = False,
    count_mutations: bool = False,
) -> ArraysByName:
    """Simulate replicate populations, and analyse the adaptive walk of each.

    A replicate's top allele is its most frequent one in the last generation, and its walk is the first k =
    `criteria.mutations` mutations of that allele. `t5` is the generation in which the walk ends.

    Parameters
    ----------
    model
        The model to simulate.
    criteria
        The length of a walk, and the thresholds that end or exclude it.
    key
        Key of the random streams, from `compute_stream_key`.
    replicates
        Consecutive replicate numbers. Each has its own stream, so results do not depend on the chunking.
    record_every
        Generations between records of mean fitness.
    all_mutations
        Whether to also return every mutation of each top allele, as the `substitution_*` arrays.
    count_mutations
        Whether to also return the number of mutations on the commonest allele at each record.

    Returns
    -------
    dict of ndarray
        By replicate: `replicate`, `extinct`, `log_mean_fitness` and any `mutation_counts` (replicates,
        records), `final_log_mean_fitness`, `final_allele_count`, `walk_length`, `analysed`, `overdominant`,
        `excluded`, `has_hidden_allele` and `has_hidden_allele_in_polymorphism`. By analysed walk:
        `walk_replicate`, `t5`, `max_deviation`, `mutation_vector` (walks, k, dimensions), and
        `mutation_{generation,established,size,selection,selection_when_established}` (walks, k), with
        `mutation_{heterozygous_selection,dominance}` for diploids. By allele of each equilibrium state:
        `state_{replicate,generation,allele,frequency,mutations,hidden,phenotype}`. With `all_mutations`, by
        mutation of each top allele: `substitution_{replicate,step}` and the same suffixes as for `mutation_`.
    """
    replicate_count = len(replicates)
    shapes = {
        "log_mean_fitness": (model.generations // record_every + 1,),
        "mutation_counts": (count_mutations * (model.generations // record_every + 1),),
        "mutation_vector": (criteria.mutations, model.dimensions),
        "mutation_records": (criteria.mutations, MUTATION_COLUMN_COUNT),
        "state_phenotype": (model.dimensions,),
    }
    table = _ReplicateTable(*_allocate_columns(_ReplicateTable, replicate_count, shapes))
    table.log_mean_fitness[:] = table.final_log_mean_fitness[:] = -np.inf
    done_count, capacity_factor, state_batches, substitutions = 0, 1, [], []
    while done_count < replicate_count:
        states = _StateTable(
            *_allocate_columns(
                _StateTable,
                capacity_factor * STATE_ROWS_PER_WALK + 16 * (replicate_count - done_count),
                shapes,
            )
        )
        population = allocate_population(model, capacity_factor)
        records = np.empty(
            (
                all_mutations * (len(population.parent) + 16 * (replicate_count - done_count)),
                MUTATION_COLUMN_COUNT,
            )
        )
        vectors = np.empty((len(records), model.dimensions))
        next_row, state_row_count = _fill_tables(
            model, criteria, population, split_key_words(key), replicates.start, done_count, record_every,
            table, states, records, vectors,
        )  # fmt: skip
        record_count = table.walk_length[done_count:next_row].sum()
        substitutions.append((records[:record_count], vectors[:record_count]))
        state_batches.append([column[:state_row_count] for column in states])
        done_count, capacity_factor = (
            next_row,
            2 * capacity_factor if next_row == done_count else capacity_factor,
        )

    arrays: ArraysByName = table._asdict()
    if not count_mutations:
        del arrays["mutation_counts"]
    replicate_numbers = np.array(replicates)
    for name in ("t5", "max_deviation", "mutation_vector", "mutation_records"):
        arrays[name] = arrays[name][table.analysed]
    records_by_prefix = {"mutation": arrays.pop("mutation_records")}
    if all_mutations:
        records_by_prefix["substitution"], arrays["substitution_vector"] = map(
            np.concatenate, zip(*substitutions, strict=True)
        )
        arrays["substitution_replicate"] = replicate_numbers.repeat(table.walk_length)
        arrays["substitution_step"] = np.concatenate(
            [np.arange(1, walk_length + 1) for walk_length in table.walk_length]
        )
    for prefix, records in records_by_prefix.items():
        arrays |= {
            f"{prefix}_{name}": values
            for name, values in convert_mutation_records(records, model.ploidy).items()
        }
    arrays |= dict(
        zip(_StateTable._fields, map(np.concatenate, zip(*state_batches, strict=True)), strict=True)
    )
    return arrays | {
        "replicate": replicate_numbers,
        "walk_replicate": replicate_numbers[table.analysed],
        "state_replicate": replicate_numbers.repeat(arrays.pop("state_row_count")),
    }


def _allocate_columns(
    table_type: type, row_count: int, shapes: dict[str, tuple[int, ...]]
) -> list[NDArray[Any]]:
    """Return a zeroed array of `row_count` rows for each field of the named tuple `table_type`.

    `shapes` maps a field name to the shape of one row. A field that it omits has one scalar per row.
    """
    dtypes = {BoolArray: np.bool_, IntArray: np.int64, Vector: np.float64}
    return [
        np.zeros((row_count, *shapes.get(name, ())), dtypes[annotation])
        for name, annotation in table_type.__annotations__.items()
    ]


def simulate_allele_trajectories(model: GeometricModel, key: int, replicate: int) -> ArraysByName:
    """Simulate `replicate` of `model` as `simulate_walks` does with the same `key`, and return its history.

    Returns
    -------
    dict of ndarray
        `allele_{replicate,number,parent,origin,phenotype}`, with one row per allele, and
        `trajectory_{replicate,generation,allele,frequency}`, with one row per allele and generation in which
        it has copies. The names are those of `results.nc`.
    """
    capacity_factor = 1
    while (
        result := _replay_replicate(
            model, population := allocate_population(model, capacity_factor), split_key_words(key), replicate
        )
    ).status == CAPACITY_EXCEEDED:
        capacity_factor *= 2
    generations, alleles, frequencies = [np.zeros(1, int)], [np.zeros(1, int)], [np.ones(1)]
    epochs = population.epochs[: result.epoch_count]
    for epoch, end_generation in zip(
        epochs, [*epochs[1:, EPOCH_FIRST_GENERATION], result.generation_count + 1], strict=False
    ):
        first_generation, row_count, allele_count, member_offset, count_offset = epoch[:EPOCH_COPY_COUNT]
        generations.append(np.arange(first_generation, end_generation).repeat(allele_count))
        alleles.append(
            np.tile(
                population.epoch_members[member_offset : member_offset + allele_count],
                end_generation - first_generation,
            )
        )
        logged_frequencies = (
            population.epoch_counts[count_offset : count_offset + row_count * allele_count]
            / epoch[EPOCH_COPY_COUNT]
        )
        frequencies.append(np.resize(logged_frequencies, (end_generation - first_generation) * allele_count))
    frequency = np.concatenate(frequencies)
    is_alive, allele = frequency > 0.0, np.concatenate(alleles)
    allele_numbers = np.arange(allele.max() + 1)
    return {
        "trajectory_replicate": np.full(is_alive.sum(), replicate),
        "trajectory_generation": np.concatenate(generations)[is_alive],
        "trajectory_allele": allele[is_alive],
        "trajectory_frequency": frequency[is_alive],
        "allele_replicate": np.full(len(allele_numbers), replicate),
        "allele_number": allele_numbers,
        "allele_parent": population.parent[allele_numbers],
        "allele_origin": population.origin_generation[allele_numbers],
        "allele_phenotype": population.phenotype[allele_numbers],
    }


@jit_inline
def _run_replicate(
    model: GeometricModel,
    population: PopulationState,
    key: NDArray[np.uint64],
    replicate: int,
    record_every: int,
    log_mean_fitnesses: Vector,
) -> WrightFisherResult:
    """Simulate the replicate number `replicate` of `model` in `population`, and return how the run ended.

    `key` is the stream key from `split_key_words`. `log_mean_fitnesses[i]` receives the log mean fitness in
    generation i × `record_every`; the array may be empty.
    """
    seed_stream(population.rng, key, replicate, 0)
    return run_wright_fisher(
        model, population, population.phenotype[:0], 0.0, record_every, log_mean_fitnesses
    )


@jit_no_alloc
def _replay_replicate(
    model: GeometricModel, population: PopulationState, key: NDArray[np.uint64], replicate: int
) -> WrightFisherResult:
    """Simulate the replicate number `replicate` of `model` in `population`, and return how the run ended.

    `key` is the stream key from `split_key_words`. Mean fitness is not recorded.
    """
    return _run_replicate(model, population, key, replicate, 1, population.counts[:0])


@jit_alloc
def _fill_tables(
    model: GeometricModel,
    criteria: WalkCriteria,
    population: PopulationState,
    key: NDArray[np.uint64],
    first_replicate: int,
    first_row: int,
    record_every: int,
    table: _ReplicateTable,
    states: _StateTable,
    records: Matrix,
    vectors: Matrix,
) -> tuple[int, int]:
    """Simulate and analyse replicates into `table` and `states`, from `first_row` until a buffer is full.

    Row r of `table` is the replicate `first_replicate` + r of `model`. It is simulated in `population`, with
    the stream `key` from `split_key_words`, and its mean fitness is recorded every `record_every`
    generations. `criteria` defines its walk, whose equilibrium states go to `states`. If `records`, of shape
    (mutations, MUTATION_COLUMN_COUNT), has rows, it receives every mutation of each replicate's top allele,
    and `vectors`, of shape (mutations, dimensions), their effects.

    Return the first row of `table` that was not completed (its length if all were), and the number of rows
    written to `states`.
    """
    state_row_count, record_count = 0, 0
    for row in range(first_row, len(table.extinct)):
        result = _run_replicate(
            model, population, key, first_replicate + row, record_every, table.log_mean_fitness[row]
        )
        if result.status == CAPACITY_EXCEEDED:
            return row, state_row_count
        record_mutation_counts(population, result.epoch_count, record_every, table.mutation_counts[row])
        if result.status == EXTINCT:
            table.extinct[row] = True
            continue
        top_allele = find_top_allele(population, result.allele_count)
        table.final_log_mean_fitness[row] = compute_log_mean_fitness(
            model, population, result.allele_count, result.generation_count
        )
        table.final_allele_count[row], table.walk_length[row] = (
            result.allele_count,
            population.depth[top_allele],
        )
        if len(records):
            replicate_records = records[record_count : record_count + population.depth[top_allele]]
            if len(replicate_records) < population.depth[top_allele]:
                return row, state_row_count
            record_mutations(
                model, population, result.epoch_count, top_allele, criteria.end_frequency, replicate_records
            )
            _fill_mutation_vectors(
                population, top_allele, vectors[record_count : record_count + len(replicate_records)]
            )
            record_count += len(replicate_records)
        end_generation, end_allele = find_walk_end(criteria, population, result.epoch_count, top_allele)
        if end_generation < 0:
            continue
        if state_row_count == len(states.state_allele):
            return row, state_row_count
        free_rows = EquilibriumRows(
            states.state_generation[state_row_count:],
            states.state_allele[state_row_count:],
            states.state_frequency[state_row_count:],
        )
        history = record_equilibrium_states(
            model, criteria, population, result.epoch_count, end_generation, end_allele, free_rows
        )
        if history.row_count < 0:
            return row, state_row_count
        table.overdominant[row], table.excluded[row] = history.is_overdominant, history.is_excluded
        if history.is_excluded:
            continue
        table.analysed[row], table.t5[row], table.state_row_count[row] = (
            True,
            end_generation,
            history.row_count,
        )
        table.has_hidden_allele[row] = history.has_hidden_allele
        table.has_hidden_allele_in_polymorphism[row] = history.has_hidden_allele_in_polymorphism
        table.max_deviation[row] = compute_max_deviation(
            model, population, result.epoch_count, end_generation
        )
        _fill_mutation_vectors(population, end_allele, table.mutation_vector[row])
        record_mutations(
            model,
            population,
            result.epoch_count,
            end_allele,
            criteria.end_frequency,
            table.mutation_records[row],
        )
        _annotate_state_rows(
            population, end_allele, states, state_row_count, state_row_count + history.row_count
        )
        state_row_count += history.row_count
    return len(table.extinct), state_row_count


@jit_inline
def _fill_mutation_vectors(population: PopulationState, end_allele: int, vectors: Matrix) -> None:
    """Fill `vectors`, of shape (k, dimensions), with the effects of the first k mutations of `end_allele`.

    `end_allele` is a genealogy index in `population`.
    """
    for step in range(len(vectors)):
        allele = find_ancestor_at_depth(population, end_allele, step + 1)
        for axis in range(vectors.shape[1]):
            vectors[step, axis] = (
                population.phenotype[allele, axis] - population.phenotype[population.parent[allele], axis]
            )


@jit_inline
def _annotate_state_rows(
    population: PopulationState, end_allele: int, states: _StateTable, start_row: int, stop_row: int
) -> None:
    """Fill the mutation count, phenotype and hidden flag of `states` from `start_row` up to `stop_row`.

    `stop_row` is excluded. An allele is hidden if it is not on the lineage of `end_allele`, a genealogy index
    in `population`.
    """
    for row in range(start_row, stop_row):
        allele = states.state_allele[row]
        states.state_mutations[row] = population.depth[allele]
        states.state_hidden[row] = (
            find_ancestor_at_depth(population, end_allele, population.depth[allele]) != allele
        )
        for axis in range(states.state_phenotype.shape[1]):
            states.state_phenotype[row, axis] = population.phenotype[allele, axis]
