"""Extensions of the published model, against direct calculations from the stored alleles and theory."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from evobatch.config.grid import load_experiment
from evobatch.fgm.orders.inference import (
    OrderInferenceOptions,
    build_allele_landscape,
    infer_orders,
    simulate_order_counts,
)
from evobatch.fgm.simulation.population import allocate_population, fill_log_fitness
from evobatch.fgm.simulation.replicates import simulate_allele_trajectories, simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.walks.model import build_model, derive_stream_key
from tests.reference.walks import find_best_stable_subset

KEY = compute_stream_key(0, "tests")
CRITERIA = WalkCriteria(3, 0.05, 0.01, 10**6)
SMALL_RUN_SETTINGS = {"population.size": 150, "generations": 300, "mutation.rate": 4e-4}


def make_config(settings):
    """Return the config of a small fgm2d run, with the overrides in `settings`."""
    overrides = {
        key: [value] for key, value in {"experiment": "fgm2d", **SMALL_RUN_SETTINGS, **settings}.items()
    }
    return load_experiment([], parsed_overrides=overrides).grid_points[0].model_dump()


def make_model(settings):
    """Return the model of a small fgm2d run, with the overrides in `settings`."""
    return build_model(make_config(settings))


def compute_gaussian_log_fitness(z, _):
    """Return the log fitness of the phenotype `z` on the unit Gaussian landscape, in any generation."""
    return -(z @ z) / 2


# Settings, and log fitness from the phenotype and the generation.
MODELS = {
    "dominance": ({"dominance": 0.2}, compute_gaussian_log_fitness),
    "moving": (
        {"optimum.speed": -0.01, "dominance": 0.7},
        lambda z, t: compute_gaussian_log_fitness(z + np.array([0.01 * t, 0]), t),
    ),
    "shift": (
        {"optimum.shift": 2, "optimum.burn_in": 60, "initial_distance": 0},
        lambda z, t: compute_gaussian_log_fitness(z - [2 * (t >= 60), 0], t),
    ),
    "bottleneck": (
        {"population.schedule": [[20, 30], [21, 400], [150, 60], [300, 90]]},
        compute_gaussian_log_fitness,
    ),
    "correlated": (
        {"landscape.trait_widths": [2, 0.5], "landscape.correlation": 0.6},
        lambda z, _: -z @ np.linalg.solve([[4, 0.6], [0.6, 0.25]], z) / 2,
    ),
    "formula": (
        {"landscape": "formula", "landscape.log_fitness": "-x*(1+t/200) - abs(z2-sin(t/30))"},
        lambda z, t: -np.hypot(*z) * (1 + t / 200) - abs(z[1] - np.sin(t / 30)),
    ),
}


class ReferenceReplicate:
    """One replicate, with each genotype's phenotype summed mutation by mutation."""

    def __init__(self, model, log_fitness, replicate):
        self.history = history = simulate_allele_trajectories(model, KEY, replicate)
        self.model, self.log_fitness = model, log_fitness
        self.frequency = np.zeros((model.generations + 1, len(history["allele_number"])))
        self.frequency[history["trajectory_generation"], history["trajectory_allele"]] = history[
            "trajectory_frequency"
        ]
        self.lineage = [[]]
        for allele, parent in enumerate(history["allele_parent"][1:], 1):
            self.lineage.append([*self.lineage[parent], allele])
        self.effect = history["allele_phenotype"] - history["allele_phenotype"][history["allele_parent"]]

    def compute_fitness(self, alleles, generation):
        """Return the fitness matrix of `alleles` in `generation`."""
        matrix = np.empty((len(alleles), len(alleles)))
        for (i, first), (j, second) in product(enumerate(alleles), repeat=2):
            first_mutations, second_mutations = set(self.lineage[first]), set(self.lineage[second])
            displacement = self.effect[list(first_mutations & second_mutations)].sum(
                0
            ) + self.model.dominance * self.effect[list(first_mutations ^ second_mutations)].sum(0)
            matrix[i, j] = np.exp(
                self.log_fitness(self.history["allele_phenotype"][0] + displacement, generation)
            )
        return matrix


@pytest.mark.parametrize("name", MODELS)
def test_fitness_states_and_mutations_follow_from_the_stored_alleles(name):
    model = make_model(MODELS[name][0])
    results = simulate_walks(model, CRITERIA, KEY, range(100), 20, all_mutations=True)
    walk, replicate = 1, results["walk_replicate"][1]
    reference = ReferenceReplicate(model, MODELS[name][1], replicate)
    frequency = reference.frequency
    assert frequency.sum(axis=1) == pytest.approx(1)
    for generation, log_mean_fitness in zip(
        range(0, 301, 20), results["log_mean_fitness"][replicate], strict=True
    ):
        living_frequencies = frequency[generation, living_alleles := np.flatnonzero(frequency[generation])]
        assert np.exp(log_mean_fitness) == pytest.approx(
            living_frequencies @ reference.compute_fitness(living_alleles, generation) @ living_frequencies
        )

    states = []
    for generation in range(results["t5"][walk] + 1):
        common = np.flatnonzero(frequency[generation] >= 0.01)
        state = sorted(common[list(find_best_stable_subset(reference.compute_fitness(common, generation)))])
        states += [(generation, state)] * (not states or state != states[-1][1])
    state_mask = results["state_replicate"] == replicate
    assert list(
        zip(results["state_generation"][state_mask], results["state_allele"][state_mask], strict=True)
    ) == [(generation, allele) for generation, state in states for allele in state]

    expected = []
    for allele in reference.lineage[frequency[-1].argmax()]:
        pair, origin_generation = (
            [reference.history["allele_parent"][allele], allele],
            reference.history["allele_origin"][allele],
        )
        established = (
            frequency[:, [allele in lineage for lineage in reference.lineage]].sum(axis=1).round(9) > 0.05
        ).argmax()
        origin_fitness, established_fitness = (
            reference.compute_fitness(pair, generation) for generation in (origin_generation - 1, established)
        )
        s, hs = (
            origin_fitness[1, 1] / origin_fitness[0, 0] - 1,
            origin_fitness[0, 1] / origin_fitness[0, 0] - 1,
        )
        expected.append(
            [
                origin_generation,
                established,
                s,
                hs,
                hs / s,
                established_fitness[1, 1] / established_fitness[0, 0] - 1,
                np.hypot(*reference.effect[allele]),
            ]
        )
    names = (
        "generation established selection heterozygous_selection dominance selection_when_established size"
    )
    for column, values in zip(names.split(), np.transpose(expected), strict=True):
        assert results[f"substitution_{column}"][
            results["substitution_replicate"] == replicate
        ] == pytest.approx(values)
        assert results[f"mutation_{column}"][walk] == pytest.approx(values[:3])


@pytest.mark.parametrize("ploidy", [1, 2])
def test_formula_gives_identical_walks_to_the_equivalent_landscape(ploidy):
    settings = {"population.ploidy": ploidy}
    formula = settings | {"landscape": "formula", "landscape.log_fitness": "-x**2/2"}
    formula_walks, built_in_walks = (
        simulate_walks(make_model(overrides), CRITERIA, KEY, range(30), 50)
        for overrides in (formula, settings)
    )
    np.testing.assert_equal(formula_walks, built_in_walks)


def test_published_model_keeps_its_stream_key():
    config = make_config({})
    published = dict(list(build_model(config)._asdict().items())[:12])
    assert derive_stream_key(config, build_model(config)) == compute_stream_key(1, "walks", published)
    configs = [config, *(make_config(settings) for settings, _ in MODELS.values())]
    assert len({derive_stream_key(variant, build_model(variant)) for variant in configs}) == len(configs)


def simulate_mutation_vectors(settings):
    """Return the mutation vectors, of shape (mutations, dimensions), of one run under `settings`."""
    history = simulate_allele_trajectories(
        make_model({"mutation.rate": 0.1, "generations": 400, **settings}), KEY, 0
    )
    return (history["allele_phenotype"] - history["allele_phenotype"][history["allele_parent"]])[1:]


def test_mutations_have_the_configured_covariance():
    correlation, scales = [[1, 0.7, 0], [0.7, 1, -0.3], [0, -0.3, 1]], np.array([1, 2, 0.5])
    vectors = simulate_mutation_vectors(
        {"dimensions": 3, "mutation.correlation": correlation, "mutation.trait_scales": scales.tolist()}
    )
    assert np.corrcoef(vectors.T) == pytest.approx(np.array(correlation), abs=0.05)
    # An exponential length has a mean square of twice its squared mean, which the traits share.
    assert vectors.std(axis=0) == pytest.approx(scales * np.sqrt(2 * 0.5**2 / 3), rel=0.06)


@pytest.mark.parametrize(
    ("settings", "sets"),
    [
        ({"mutation.pleiotropy": 2}, {0b0011, 0b0101, 0b0110, 0b1001, 0b1010, 0b1100}),
        ({"mutation.modules": [[1], [2, 4], [1, 2]]}, {0b0001, 0b1010, 0b0011}),
    ],
)
def test_mutations_change_each_allowed_set_of_traits_equally_often(settings, sets):
    vectors = simulate_mutation_vectors({"dimensions": 4, **settings})
    changed, counts = np.unique((vectors != 0) @ [1, 2, 4, 8], return_counts=True)
    assert set(changed) == sets
    assert stats.chisquare(counts).pvalue > 1e-3
    assert stats.kstest(np.linalg.norm(vectors, axis=1), stats.expon(scale=0.5).cdf).pvalue > 1e-3


def test_neutral_diversity_follows_theory_through_a_bottleneck():
    rate, sizes = 0.01, np.repeat([60, 4, 150], [50, 5, 26])
    schedule = {"population.size": 60, "population.schedule": [[50, 4], [55, 150]]}
    model = make_model({"landscape.width": 1e9, "mutation.rate": rate, "generations": 80, **schedule})
    histories = [simulate_allele_trajectories(model, KEY, replicate) for replicate in range(200)]
    homozygosity = np.array(
        [
            np.bincount(history["trajectory_generation"], history["trajectory_frequency"] ** 2)
            for history in histories
        ]
    )
    expected = [1.0]
    for parent_copies, copies in zip(2 * sizes, 2 * sizes[1:], strict=False):
        mutated = 1 / parent_copies + (1 - rate) ** 2 * (expected[-1] - 1 / parent_copies)
        expected.append(1 / copies + (1 - 1 / copies) * mutated)
    for generation in (49, 50, 54, 55, 80):
        assert abs(homozygosity[:, generation].mean() - expected[generation]) < 4 * stats.sem(
            homozygosity[:, generation]
        )
    mutant_counts = [len(history["allele_number"]) - 1 for history in histories]
    assert abs(np.mean(mutant_counts) - rate * 2 * sizes[:-1].sum()) < 4 * stats.sem(mutant_counts)


def test_population_tracks_a_moving_optimum_at_the_theoretical_lag():
    """Fixing with probability 2s = 2·lag·α, mutations move a haploid by Nμ·lag·E[α²] a generation."""
    supply, mean, lag = 0.02, 0.01, 2.0
    speed = supply * lag * (4 / 3 * mean**2)
    settings = {"dimensions": 1, "population.ploidy": 1, "population.size": 2000, "mutation": "uniform"}
    settings |= {"mutation.mean": mean, "mutation.rate": supply / 2000, "generations": 20_000}
    model = make_model(settings | {"optimum.speed": -speed, "initial_distance": lag})
    results = simulate_walks(model, CRITERIA, KEY, range(100), 20_000)
    displacement = lag + speed * 20_000 - np.sqrt(-2 * results["final_log_mean_fitness"])
    assert displacement.mean() == pytest.approx(speed * 20_000, rel=0.15)


def test_fast_moving_optimum_causes_extinction():
    model = make_model({"landscape": "linear", "optimum.speed": -0.1, "mutation.rate": 0})
    results = simulate_walks(model, CRITERIA, KEY, range(1), 1)
    assert results["extinct"].all()
    assert np.exp(results["log_mean_fitness"][0, :25]) == pytest.approx(
        np.maximum(0.5 - np.arange(25) / 40, 0)
    )


def test_a_mutation_that_arose_twice_is_homozygous_in_validation_runs():
    model, vectors = make_model({"dominance": 0.25}), np.array([[-0.5, 0.3], [-0.3, -0.4], [-0.2, 0.1]])
    phenotypes, expected = build_allele_landscape(model, vectors)
    population, mutation_masks = allocate_population(model), [0b000, 0b001, 0b010, 0b011, 0b110, 0b111]
    population.parent[:6], population.mutation_mask[:6] = [-1, 0, 0, 1, 2, 4], mutation_masks
    population.phenotype[:6], log_fitness = phenotypes[mutation_masks], np.zeros((6, 6))
    fill_log_fitness(model, population, np.arange(6), 0, log_fitness)
    assert log_fitness == pytest.approx(np.tril(expected[np.ix_(mutation_masks, mutation_masks)]))


def test_inference_and_validation_agree_about_dominance():
    vectors = np.array([[-0.5, 0.3], [-0.3, -0.4], [-0.2, 0.1]])
    model = make_model(
        {"dominance": 0.25, "population.size": 1000, "mutation.rate": 2e-6, "generations": 10**6}
    )
    phenotype = [2, 0] + vectors[0] + 0.25 * (vectors[1] + vectors[2])
    assert build_allele_landscape(model, vectors)[1][0b011, 0b101] == pytest.approx(
        compute_gaussian_log_fitness(phenotype, 0)
    )
    zero_index = np.zeros(1, int)
    walk = {
        "mutation_vector": vectors[None],
        "state_frequency": np.ones(1),
        "state_phenotype": np.ones((1, 2)),
    }
    walk |= dict.fromkeys(("walk_replicate", "state_replicate", "state_generation"), zero_index)
    options = OrderInferenceOptions(("pa",), 0, 0, 0, CRITERIA)
    inferred = infer_orders(model, options, KEY, walk)["order_probability"][0, 0]
    counts = simulate_order_counts(model, options._replace(validation_run_count=3000), KEY, 0, vectors)
    assert counts / counts.sum() == pytest.approx(inferred, abs=0.03)
