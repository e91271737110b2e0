"""The walk study's task function and warm-up functions, which run on workers."""

from typing import Any

import numpy as np

from evobatch.fgm.crosses import compute_hybrid_fitness
from evobatch.fgm.formula_interpreter import raise_if_undefined
from evobatch.fgm.model import GeometricModel
from evobatch.fgm.orders.inference import OrderInferenceOptions, infer_orders, simulate_order_counts
from evobatch.fgm.orders.posterior import compute_posterior
from evobatch.fgm.simulation.replicates import ArraysByName, simulate_allele_trajectories, simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.studies.walks.hybrids import cross_replicates
from evobatch.studies.walks.model import build_model, derive_stream_key
from evobatch.studies.walks.variables import select_replicate_rows

_WARM_UP_MODEL = GeometricModel(2, 2.0, 0, 1.0, 2.0, 0, 0.5, 1.0, 1e-3, 100, 2, 300)
_WARM_UP_CRITERIA = WalkCriteria(1, 0.05, 0.01, 50)


def run_replicate_chunk(
    config: dict[str, Any], methods: tuple[str, ...], start: int, stop: int
) -> ArraysByName:
    """Simulate and analyse the replicates in `range(start, stop)`.

    Parameters
    ----------
    config
        The walk study's settings as nested dicts, from `Settings.model_dump()`.
    methods
        The methods that infer mutation orders: a subset of "fa", "pa" and "sswm", or "posterior".
    start, stop
        Replicate numbers. Of top-up replicates, from `config["replicates"]` on, only the walks without
        overdominance are kept.

    Returns
    -------
    dict of ndarray
        By replicate: `replicate`, `extinct`, `added`, `mean_fitness`, `final_*`, `walk_length` and the walk's
        flags. By walk: `walk_*`, `t5`, `max_deviation`, `mutation_*` and, with `estimator`, the probabilities
        and measures of its orders. The `state_*`, `substitution_*`, `trajectory_*` and `allele_*` arrays each
        share their own first axis, and `hybrid_*` has the axes `pair` and `cross`.
    """
    model, criteria = build_model(config), WalkCriteria(**config["walk"])
    key, has_crosses = derive_stream_key(config, model), config["crosses"] and start < config["replicates"]
    arrays = simulate_walks(
        model,
        criteria,
        key,
        range(start, stop),
        config["record_every"],
        config["all_mutations"] or has_crosses,
    )
    if has_crosses:
        arrays |= cross_replicates(model, criteria, key, range(start, stop), arrays)
    if not config["all_mutations"]:
        arrays = {name: values for name, values in arrays.items() if not name.startswith("substitution_")}
    raise_if_undefined(model.formula)
    with np.errstate(over="ignore"):  # a formula's fitness has no upper bound
        arrays["mean_fitness"] = np.exp(arrays.pop("log_mean_fitness"))
        arrays["final_mean_fitness"] = np.exp(arrays["final_log_mean_fitness"])
    arrays["walk_overdominant"] = arrays["overdominant"][arrays["analysed"]]
    arrays["added"] = arrays["replicate"] >= config["replicates"]
    if start >= config["replicates"]:
        retained_replicates = arrays["walk_replicate"][~arrays["walk_overdominant"]]
        arrays |= select_replicate_rows(arrays, retained_replicates, ("walk", "state"))

    inference = config["inference"]
    invasion_run_count = inference["invasion_runs"] if inference["invasion"] == "simulated" else 0
    validation = config["validation"]
    validation_model = model._replace(
        **{name: validation[name] for name in ("generations", "mutation_rate") if validation[name]}
    )
    options = OrderInferenceOptions(
        methods, invasion_run_count, inference["trials"], validation["replicates"], criteria, validation_model
    )
    if options.methods or options.validation_run_count:
        arrays |= infer_orders(model, options, key, arrays)
        raise_if_undefined(model.formula)
    trajectories = [
        simulate_allele_trajectories(model, key, replicate)
        for replicate in sorted(set(config["trajectories"]))
        if start <= replicate < stop
    ]
    return arrays | {
        name: np.concatenate([trajectory[name] for trajectory in trajectories])
        for name in (trajectories[0] if trajectories else ())
    }


def warm_up_simulation() -> None:
    """Compile the simulation kernels by running one small replicate."""
    simulate_walks(_WARM_UP_MODEL, _WARM_UP_CRITERIA, 0, range(1), 100)


def warm_up_crosses() -> None:
    """Compile the kernel of the crosses by crossing two lines of one mutation."""
    compute_hybrid_fitness(_WARM_UP_MODEL, np.ones((1, 2)), np.ones((1, 2)), 0, 0)


def warm_up_validation() -> None:
    """Compile the validation kernels by simulating one small run."""
    simulate_order_counts(
        _WARM_UP_MODEL, OrderInferenceOptions((), 0, 0, 1, _WARM_UP_CRITERIA), 0, 0, np.ones((1, 2))
    )


def warm_up_posterior() -> None:
    """Compile the kernels of the posterior by analysing a walk of one mutation."""
    compute_posterior(_WARM_UP_MODEL, _WARM_UP_CRITERIA, 0, 0, np.full((1, 2), -0.5))


def warm_up_inference() -> None:
    """Compile the inference kernels by analysing a walk of one mutation."""
    zero_index = np.zeros(1, np.int64)
    walk = {
        "mutation_vector": np.full((1, 1, 2), -0.5),
        "state_frequency": np.ones(1),
        "state_phenotype": np.ones((1, 2)),
        **dict.fromkeys(("walk_replicate", "state_replicate", "state_generation"), zero_index),
    }
    infer_orders(_WARM_UP_MODEL, OrderInferenceOptions(("fa",), 0, 0, 0, _WARM_UP_CRITERIA), 0, walk)
