import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evobatch
from evobatch.config.grid import load_experiment
from evobatch.config.intervals import Interval, draw_settings
from evobatch.errors import InputError


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.booleans(), st.booleans(), st.floats(0, 1))
def test_values_stay_in_the_interval(low, width, is_log, is_integer, quantile):
    value = Interval(low, low + width, is_log, is_integer).compute_value(quantile)
    assert low <= value <= low + width
    assert isinstance(value, int) or not is_integer


def test_draws_have_the_requested_distributions():
    intervals = {
        "a": Interval(2, 5, False, False),
        "b": Interval(1e-6, 1, True, False),
        "c": Interval(1, 3, False, True),
    }
    a, b, c, seeds = np.array(
        [list(draw_settings(intervals, 1, sample).values()) for sample in range(2000)]
    ).T
    assert stats.kstest(a, stats.uniform(2, 3).cdf).pvalue > 0.01
    assert stats.kstest(b, stats.loguniform(1e-6, 1).cdf).pvalue > 0.01
    assert stats.chisquare([(c == value).sum() for value in (1, 2, 3)]).pvalue > 0.01
    assert stats.spearmanr(a, b).pvalue > 0.001
    assert len(set(seeds)) == 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mutation.mean=interval(-1,1) samples=5", r"interval\(-1,1\) is outside the setting's range"),
        ("mutation.rate=interval(1e-6,0.2) samples=5", "new mutations a generation"),
        ("mutation.mean=interval(2,1) samples=5", "the first must be the lower"),
        ("dominance=tag(log,interval(0,1)) samples=5", "must start above 0"),
        ("dominance=tag(beta,interval(0,1)) samples=5", "write interval"),
        ("dimensions=interval(1.5,4) samples=5", "whole number"),
        ("mutation.maen=interval(1,2) samples=5", "Did you mean mutation.mean"),
        ("workers=interval(1,2) samples=5", "cannot be drawn"),
        ("dominance=interval(0,1)", "needs samples=N"),
        ("samples=5", "needs a setting to draw"),
        ("dominance=interval(0,1) samples=2,3", "cannot be swept"),
        ("dominance=interval(0,1) samples=1e7", "from 1 to 1,000,000"),
        ("dominance=interval(0,1) samples=2e5 inference=pa", "the limit is 100,000"),
        ("measurement_error=0.1", "needs observed=FILE"),
        ("observed=data.csv", "needs settings to estimate"),
    ],
)
def test_invalid_draws_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        load_experiment(["experiment=fgm2d", *arguments.split()], multirun=True)


def test_an_interval_needs_multirun():
    with pytest.raises(InputError, match="Add -m and samples=N"):
        load_experiment(["experiment=fgm2d", "dominance=interval(0,1)", "samples=3"])


def test_the_points_of_a_grid_share_their_draws(tmp_path):
    path = tmp_path / "drawn.yaml"
    path.write_text(
        "defaults: [paths, _self_]\ntable: a.csv\nsamples: 3\n"
        "sweep:\n  fixation: [kimura, wright_fisher]\n  population.size: interval(10,1000)\n"
    )
    experiment = load_experiment([f"experiment={path}"])
    sizes = [point.population.size for point in experiment.grid_points]
    assert experiment.grid_axes["sample"] == [0, 1, 2]
    assert sizes[:3] == sizes[3:] and len(set(sizes)) == 3


@pytest.mark.parametrize("sweep", [["dimensions"], {"dimensions": 5}, {"dimensions": "2,5"}])
def test_a_malformed_python_sweep_is_rejected(sweep):
    with pytest.raises(InputError, match="sweep"):
        evobatch.run("fgm2d", sweep=sweep)


def test_an_interpolation_follows_each_draw():
    arguments = [
        "experiment=fgm2d",
        "mutation.mean=interval(1,2)",
        "samples=2",
        "landscape.width=${mutation.mean}",
    ]
    first, second = load_experiment(arguments, multirun=True).grid_points
    assert first.landscape.width == first.mutation.mean != second.landscape.width
