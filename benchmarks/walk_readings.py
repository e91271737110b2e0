"""Readings of the supplement's Figures S2, S3, S6 and S7, tried on the results of the paper's design.

python -m benchmarks.walk_readings FOLDER FOLDER    the outputs of fgm25d_full and fgm2d_near_optimum_full
"""

import sys

import numpy as np

import evobatch
from benchmarks.common import format_table
from evobatch.fgm.comparisons import fit_slope
from evobatch.studies.walks.calibration import compute_accuracy_slope

ESTIMATORS = ("fa", "pa")


def compute_r_squared(first, second):
    """Return the squared correlation of the arrays `first` and `second`."""
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1] ** 2


def compute_r_squared_readings(results, estimator):
    """Return r² by reading, for `estimator` against the validation runs in `results`."""
    results = results.isel(walk=results["viable_orders"].sel(estimator="simulated").values > 0)
    method, validation = results.sel(estimator=estimator), results.sel(estimator="simulated")
    inferred, simulated = method["order_probability"].values, validation["order_probability"].values
    is_overdominant, is_often_completed = (
        results["walk_overdominant"].values,
        validation["completion_probability"] >= 0.1,
    )
    top_orders, is_both_positive = (
        (np.arange(len(inferred)), inferred.argmax(axis=1)),
        inferred * simulated > 0,
    )
    selections = {
        "All orders (reported)": ...,
        "The true order only": (slice(None), 0),
        "The true order, in overdominant walks": (is_overdominant, 0),
        "The true order, in walks completed by 10% of runs": (is_often_completed, 0),
        "All orders, in overdominant walks": is_overdominant,
        "All orders, in walks completed by 10% of runs": is_often_completed,
        "All orders, in walks with a viable order": inferred.any(axis=1),
        "The best order only": top_orders,
        "Orders that occurred": simulated > 0,
        "Orders that are viable and occurred": is_both_positive,
    }
    return {name: compute_r_squared(inferred[rows], simulated[rows]) for name, rows in selections.items()} | {
        "The same, as logarithms": compute_r_squared(
            *np.log([inferred[is_both_positive], simulated[is_both_positive]])
        ),
        "Not conditioned on completion": compute_r_squared(
            *(
                (part["order_probability"] * part["completion_probability"]).values
                for part in (method, validation)
            )
        ),
    }


def compute_slope_readings(results, estimator):
    """Return the least-squares slope by reading, for `estimator` in `results`."""
    method, validation = results.sel(estimator=estimator), results.sel(estimator="simulated")
    inferred, distance = method["order_probability"].values, method["phenotypic_distance"].values
    is_viable, is_completed = inferred.any(axis=1), validation["viable_orders"].values > 0
    is_true = np.broadcast_to(np.arange(inferred.shape[1]) == 0, inferred.shape).astype(float)
    is_top, top_probability = 1.0 * (method["true_order_rank"].values == 1), inferred.max(axis=1)
    simulated = np.where(is_completed[:, None], validation["order_probability"].values, np.nan)
    pairs = {
        "Distance on overdominance": (results["walk_overdominant"].values, distance),
        "Distance on maximal deviation": (results["max_deviation"].values, distance),
        "Maximal deviation on distance": (
            np.nan_to_num(distance),
            results["max_deviation"].values + 0 * distance,
        ),
        "Distance on log effective paths": (np.log(method["effective_paths"].values.clip(1)), distance),
        "Distance on the best order's probability": (top_probability, distance),
        "Distance on the true order's probability": (inferred[:, 0], distance),
        "Being true on probability, all orders": (inferred[is_viable], is_true[is_viable]),
        "Being true on probability, viable orders": (inferred[inferred > 0], is_true[inferred > 0]),
        "Being true on probability, best order (reported)": (top_probability[is_viable], is_top[is_viable]),
        "True order's probability on the best order's": (top_probability, inferred[:, 0]),
        "Simulated on inferred, all orders": (inferred, simulated),
        "Simulated on inferred, true order": (inferred[:, 0], simulated[:, 0]),
    }
    return {name: fit_slope(x.ravel(), y.ravel())[0] for name, (x, y) in pairs.items()}


if __name__ == "__main__":
    runs = [evobatch.open_results(directory).load() for directory in sys.argv[1:]]
    for title, compute_readings, published in (
        ("r² (S2, S6)", compute_r_squared_readings, ["0.36, 0.65", "0.27, 0.52"]),
        ("Slope (S3, S7)", compute_slope_readings, ["0.024, 0.269", "0.092, 0.232"]),
    ):
        values = [[compute_readings(run, estimator) for estimator in ESTIMATORS] for run in runs]
        rows = [[name, *(f"{fa[name]:.2f}, {pa[name]:.2f}" for fa, pa in values)] for name in values[0][0]]
        print(
            format_table(
                [f"{title} of FA, PA", "25-D", "Near the optimum"], [["Published", *published], *rows]
            ),
            "\n",
        )
    for directory, run in zip(sys.argv[1:], runs, strict=True):
        run["top_order_probability"] = run["order_probability"].max("order")  # older results lack it
        for estimator in ESTIMATORS:
            fit = compute_accuracy_slope(run, estimator, 1000, 1)
            print(
                f"{directory}, {estimator}: {fit.value:.2f} ± {fit.standard_error:.2f}, p = {fit.p_value:.2f}"
            )
