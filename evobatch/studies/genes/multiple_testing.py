"""Correction for multiple testing, which decides which tests reject once all tasks have finished."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from evobatch.association.empirical_null import compute_relative_p_values
from evobatch.codon.significance import compute_q_values
from evobatch.codon.traits.site_calls import get_calibrated_p_value
from evobatch.numerics.arrays import Float64Array
from evobatch.studies.genes.records import GeneRecord, SignificanceResult, TraitRecord

# Gene index, trait index and test name.
TestKey = tuple[int, int, str]


def iter_unadjusted_results(
    record: GeneRecord, trait_test_names: Collection[str] = ()
) -> Iterator[tuple[int, str, SignificanceResult]]:
    """Yield the trait index, test name and unadjusted result of each test in one gene's `record`.

    Unadjusted means not yet corrected for multiple testing. Where the trait test ran, the tests named in
    `trait_test_names` get its p-values, which come from simulated traits. The others keep their χ² p-values.
    """
    for trait_index, trait_record in enumerate(record.trait_records):
        if not isinstance(trait_record, TraitRecord):
            continue
        tests = trait_record.analysis.tests if trait_record.analysis else {}
        results = {name: SignificanceResult(test.p_value) for name, test in tests.items()}
        if trait_test := trait_record.trait_test:
            for name in trait_test_names:
                p_value, rank_p_value = (
                    get_calibrated_p_value(name, result, trait_record.analysis)
                    for result in (trait_test, trait_test.remove_margin())
                )
                results[name] = SignificanceResult(
                    p_value,
                    rank_p_value=rank_p_value,
                    replicate_count=trait_test.simulation_count,
                    tie_count=trait_test.tie_count,
                )
        yield from ((trait_index, name, result) for name, result in results.items())


def adjust_p_values(
    unadjusted: Mapping[TestKey, SignificanceResult],
    significance: float,
    trait_test_names: Collection[str] = (),
) -> dict[TestKey, SignificanceResult]:
    """Return `unadjusted` with q-values, relative p-values and significance filled in.

    A q-value is the Benjamini-Hochberg correction of one test over all genes and traits. A relative p-value
    is recomputed against an empirical null, fitted to one test over all genes for one trait. Where a test has
    a relative p-value, its q-value comes from that.

    Parameters
    ----------
    unadjusted
        The result of every test of the run, by gene index, trait index and test name.
    significance
        The largest q-value at which a test rejects.
    trait_test_names
        The tests that the trait test calibrated. The relative p-value of any other test is NaN.
    """

    p_values = {key: result.p_value for key, result in unadjusted.items()}
    relative_p_values = _adjust_by_family(
        {key: result.rank_p_value for key, result in unadjusted.items() if key[2] in trait_test_names},
        compute_relative_p_values,
        slice(1, 3),
    )
    relative_p_values = {
        key: float(np.maximum(value, p_values[key])) for key, value in relative_p_values.items()
    }
    p_values |= {key: p_value for key, p_value in relative_p_values.items() if not np.isnan(p_value)}
    q_values = _adjust_by_family(p_values, compute_q_values, slice(2, 3))
    return {
        key: replace(
            result,
            q_value=q_values[key],
            relative_p_value=relative_p_values.get(key, np.nan),
            is_significant=q_values[key] <= significance,
        )
        for key, result in unadjusted.items()
    }


def _adjust_by_family(
    p_values: Mapping[TestKey, float], adjust: Callable[[Float64Array], Float64Array], family_slice: slice
) -> dict[TestKey, float]:
    """Return the adjusted value of each of `p_values`, by key.

    A key is (gene index, trait index, test name). Keys that agree in `key[family_slice]` form a family.
    `adjust` maps one family's p-values, shape (tests,), to its adjusted values in the same order.
    """
    families: dict[object, list[TestKey]] = defaultdict(list)
    for key in p_values:
        families[key[family_slice]].append(key)
    return {
        key: value
        for keys in families.values()
        for key, value in zip(keys, adjust(np.array([p_values[key] for key in keys])).tolist(), strict=True)
    }
