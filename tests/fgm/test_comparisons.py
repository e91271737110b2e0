import numpy as np
import pytest

from evobatch.fgm.comparisons import run_ks_test


def test_ks_test_skips_nan_and_is_exact_for_separated_samples():
    # Two of the ten ways to assign five ranks separate the samples completely.
    result = run_ks_test(np.array([1.0, np.nan, 2.0]), np.array([3.0, 4.0, 5.0]))
    assert result == pytest.approx((1.0, 0.2, 5))


def test_ks_test_of_an_empty_sample_is_nan():
    np.testing.assert_equal(run_ks_test(np.array([np.nan]), np.ones(3)), (np.nan, np.nan, 3))
