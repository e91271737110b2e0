import numpy as np
import xarray as xr

from evobatch.report.grids import iter_grid_items


def test_estimators_share_axes_with_standard_errors_at_the_swept_values():
    values = np.random.default_rng(1).normal(size=(3, 9, 2))
    values[0, 4:] = np.nan
    coordinates = {"dimensions": [25, 2, 5], "estimator": ["fa", "pa"]}
    measure = xr.DataArray(values, coordinates, ("dimensions", "walk", "estimator"))
    figure_item, table = iter_grid_items({"Effective paths": measure}, ["dimensions"])
    (axes,) = figure_item.draw_figure().axes
    assert "mean of 4 to 9 walks" in figure_item.caption
    assert axes.get_ylabel() == "Effective paths"
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["2", "5", "25"]
    assert [container.get_label() for container in axes.containers] == ["FA", "PA"]
    for (line, _, (bars,)), samples in zip(
        axes.containers, values[[1, 2, 0]].transpose(2, 0, 1), strict=True
    ):
        np.testing.assert_allclose(line.get_ydata().astype(float), np.nanmean(samples, axis=1))
        lengths = [np.ptp(bar[:, 1]) for bar in bars.get_segments()]
        np.testing.assert_allclose(lengths, 2 * np.nanstd(samples, axis=1, ddof=1) / np.sqrt([9, 9, 4]))
    np.testing.assert_allclose(table.rows["Effective paths (pa)"], np.nanmean(values[..., 1], axis=1))
