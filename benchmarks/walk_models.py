"""Users' own walk models against the same models in SLiM, which must be on the PATH (conda-forge has it).

python -m benchmarks.walk_models [agreement] [speed] [--tiny]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import sem

from benchmarks.common import load_walk_model, run_command, write_result
from benchmarks.walks import KEY, time_replicate
from evobatch.fgm.simulation.replicates import simulate_walks
from evobatch.studies.walks.worker import warm_up_simulation

TINY = "--tiny" in sys.argv
SMALL = {"SIZE": 200, "GENERATIONS": 400, "RATE": 5e-4}
FULL = SMALL if TINY else {"SIZE": 5000, "GENERATIONS": 10_000, "RATE": 5e-6}
SLIM_RUNS, EVOBATCH_RUNS = (3, 50) if TINY else (250, 10_000)
PAPER = {
    "DIMENSIONS": 2,
    "DISTANCE": 2.0,
    "MEAN": 0.5,
    "DOMINANCE": 0.5,
    "OPTIMUM": 0.0,
    "LOG_FITNESS": "-sum(z^2) / 2",
    "MUTATION": "v = length * direction(D)",
    "CHANGING": "F",
}
# One of each kind, since SLiM takes ten seconds over each.
TIMED = (
    "Formula in the traits",
    "Formula in the generation",
    "Moving optimum",
    "Bottleneck",
    "Dominance",
    "Two traits of ten",
)


def build_cases(scale):
    """Return, by name, evobatch's settings and the changes to the Eidos script, at the sizes in `scale`."""
    end, size = scale["GENERATIONS"], scale["SIZE"]
    formula = "landscape=formula"
    return {
        "Formula in the traits": (
            [formula, "landscape.log_fitness=-a*x-3*abs(z2)", "landscape.parameters.a=0.7"],
            {"LOG_FITNESS": "-0.7 * sqrt(sum(z^2)) - 3 * abs(z[1])"},
        ),
        "Formula in the generation": (
            [formula, f"landscape.log_fitness=-((z1-sin(6*t/{end}))**2+z2**2)/2"],
            {"LOG_FITNESS": f"-((z[0] - sin(6 * t / {end}))^2 + z[1]^2) / 2", "CHANGING": "T"},
        ),
        "Moving optimum": (
            [f"optimum.speed={4 / end}", "initial_distance=0"],
            {"OPTIMUM": f"{4 / end} * t", "DISTANCE": 0.0, "CHANGING": "T"},
        ),
        "Shift after a burn-in": (
            ["optimum.shift=1.5", f"optimum.burn_in={end * 9 // 10}", "initial_distance=0"],
            {
                "OPTIMUM": f"t >= {end * 9 // 10} ? 1.5 else 0.0",
                "DISTANCE": 0.0,
                "CHANGING": f"(t == {end * 9 // 10})",
            },
        ),
        "Bottleneck": (
            [f"population.schedule=[[{end // 10},{size // 20}],[{end * 9 // 10},{size}]]"],
            {"SCHEDULE": f"(t >= {end // 10} & t < {end * 9 // 10}) ? {size // 20} else {size}"},
        ),
        "Dominance": (["dominance=0.1"], {"DOMINANCE": 0.1}),
        "Unequal, correlated selection": (
            ["landscape.trait_widths=[2,0.5]", "landscape.correlation=0.9"],
            {"LOG_FITNESS": "-((z[0] / 2)^2 - 1.8 * z[0] * z[1] + (z[1] / 0.5)^2) / (1 - 0.81) / 2"},
        ),
        "Unequal, correlated mutation": (
            ["mutation.trait_scales=[0.5,2]", "mutation.correlation=0.8"],
            {"MUTATION": "u = length * direction(2); v = c(0.5 * (0.8 * u[0] + 0.6 * u[1]), 2 * u[0])"},
        ),
        "Two traits of ten": (
            ["dimensions=10", "mutation.pleiotropy=2"],
            {"DIMENSIONS": 10, "MUTATION": "v[sample(seqLen(D), 2)] = length * direction(2)"},
        ),
        "Modules": (
            ["dimensions=6", "mutation.modules=[[1],[2,3,4,5,6]]"],
            {
                "DIMENSIONS": 6,
                "MUTATION": "if (runif(1) < 0.5) v[0] = length * direction(1); "
                "else v[1:5] = length * direction(5)",
            },
        ),
    }


def format_scale_settings(scale):
    """Return the experiment and the overrides that give it the sizes in `scale`."""
    sizes = (
        f"population.size={scale['SIZE']} generations={scale['GENERATIONS']} mutation.rate={scale['RATE']}"
    )
    return ["fgm2d", "inference=none", *sizes.split()]


def write_slim_command(directory, scale, changes):
    """Write the SLiM script with `scale` and `changes` into `directory`, and return its command."""
    values = PAPER | scale | {"SCHEDULE": scale["SIZE"]} | changes
    template = Path(__file__).with_suffix(".slim").read_text().partition("\n")[2]
    script = Path(directory, "model.slim")
    script.write_text(re.sub(r"@([A-Z_]+)", lambda name: str(values[name[1]]), template))
    return ["slim", "-l", "0", str(script)]


def simulate_outcomes(settings):
    """Return final fitness, walk length and allele count under `settings`, of shape (replicate, 3)."""
    walks = simulate_walks(
        *load_walk_model(*format_scale_settings(SMALL), *settings), KEY, range(EVOBATCH_RUNS), 10_000
    )
    return np.column_stack(
        [np.exp(walks["final_log_mean_fitness"]), walks["walk_length"], walks["final_allele_count"]]
    )


def compare_with_slim(directory):
    """Write the result on agreement with SLiM, with temporary files in `directory`."""
    rows = []
    for name, (settings, changes) in build_cases(SMALL).items():
        *program, script = write_slim_command(directory, SMALL, changes)
        outputs = [
            subprocess.run(
                [*program, "-s", str(seed), script], capture_output=True, text=True, check=True
            ).stdout
            for seed in range(len(rows) * SLIM_RUNS + 1, (len(rows) + 1) * SLIM_RUNS + 1)
        ]
        slim_outcomes = np.array([output.splitlines()[-1].split() for output in outputs], float)
        outcomes, outcomes_without_feature = (
            simulate_outcomes(settings),
            simulate_outcomes([value for value in settings if re.match("dim|initial", value)]),
        )
        z, z_without = (
            (sample.mean(0) - slim_outcomes.mean(0)) / np.hypot(sem(sample), sem(slim_outcomes))
            for sample in (outcomes, outcomes_without_feature)
        )
        cells = zip(outcomes.mean(0), slim_outcomes.mean(0), z, strict=True)
        rows.append(
            [
                name,
                *(f"{a:.3f}, {b:.3f} ({value:+.1f})" for a, b, value in cells),
                f"{abs(z_without).max():.0f}",
            ]
        )
    method = (
        f"Means of {EVOBATCH_RUNS:,} replicates in evobatch and {SLIM_RUNS} in SLiM, "
        "with z for their difference. "
        f"{SMALL['SIZE']} diploids evolve for {SMALL['GENERATIONS']} generations at a mutation rate of "
        f"{SMALL['RATE']}. The last column is the largest z if evobatch leaves the feature out, which shows "
        "that the comparison can fail."
    )
    header = ["Model", "Final mean fitness", "Mutations on the top allele", "Final alleles", "z without it"]
    write_result("walks-models-agreement", "Your own models: agreement with SLiM", method, header, rows)


def benchmark_speed(directory):
    """Write the result on speed against SLiM, with temporary files in `directory`."""

    def time_fastest_run(*settings):
        return min(
            time_replicate(EVOBATCH_RUNS // 50, *format_scale_settings(FULL), *settings) for _ in range(3)
        )

    rows = []
    for name in TIMED:
        settings, changes = build_cases(FULL)[name]
        peer, evobatch_seconds = (
            run_command(write_slim_command(directory, FULL, changes)).cpu,
            time_fastest_run(*settings),
        )
        rows.append(
            [
                name,
                f"{1e3 * evobatch_seconds:.2f} ms",
                f"SLiM, {peer:.1f} s",
                f"1/{peer / evobatch_seconds:,.0f}",
            ]
        )
    for landscape, formula in (("gaussian", "-x**2/2"), ("linear", "log(max(0,1-x/4))")):
        built_in = time_fastest_run(f"landscape={landscape}")
        evobatch_seconds = time_fastest_run("landscape=formula", f"landscape.log_fitness={formula}")
        rows.append(
            [
                f"`{formula}`",
                f"{1e3 * evobatch_seconds:.2f} ms",
                f"`{landscape}`, {1e3 * built_in:.2f} ms",
                f"{evobatch_seconds / built_in:.2f}",
            ]
        )
    method = (
        f"CPU time for one replicate of {FULL['SIZE']:,} diploids over {FULL['GENERATIONS']:,} generations. "
        "evobatch's includes the analysis of the walk. SLiM runs `benchmarks/walk_models.slim`, which works "
        "out fitness once for each pair of alleles, and only when it can have changed."
    )
    header = ["Model", "evobatch", "Compared with", "Ratio"]
    write_result("walks-models-speed", "Your own models: speed", method, header, rows)


if __name__ == "__main__":
    warm_up_simulation()
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"agreement": compare_with_slim, "speed": benchmark_speed}
        for name in [name for name in parts if name in sys.argv] or parts:
            parts[name](scratch)
