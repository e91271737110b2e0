import numpy as np
import pandas as pd
import pytest

import evobatch
from evobatch.errors import InputError

# Both direct paths from AE to GK fall, but AE > TE > TK > GK rises. AQ is a lower peak, and TQ is unmeasured.
FITNESS = {"AE": 1, "GE": 0.5, "TE": 1.2, "AK": 0.6, "GK": 2, "TK": 1.4, "AQ": 1.1, "GQ": 0.3}
SEQUENCE_TABLE = "sequence,fitness\n" + "".join(f"{name},{value}\n" for name, value in FITNESS.items())


def format_mutation_list(sequence):
    """Return the two-letter `sequence` as a list of mutations from AE, such as A4G:E9K."""
    mutations = [
        f"{old}{site}{new}" for old, site, new in zip("AE", (4, 9), sequence, strict=True) if old != new
    ]
    return ":".join(mutations) or "WT"


def format_digits(sequence):
    """Return the two-letter `sequence` as allele numbers."""
    return f"{'AGT'.index(sequence[0])}{'EKQ'.index(sequence[1])}"


def read_output_table(results, filename):
    """Return the CSV file `filename` of the run that gave `results`."""
    return pd.read_csv(results.output_directory / filename, dtype={"genotype": str})


@pytest.mark.parametrize(
    ("header", "format_cells", "format_name", "arguments"),
    [
        ("sequence", str, str, ["ancestor=AE"]),
        ("sequence", "M{}L".format, "M{}L".format, ["ancestor=MAEL"]),
        ("p4,p9", ",".join, str, ["ancestor=[A,E]"]),
        ("variant,p4,p9", lambda name: f"v{name},{','.join(name)}", "v{}".format, ["ancestor=vAE"]),
        ("mutant", format_mutation_list, format_mutation_list, []),
        ("genotype", format_digits, format_digits, ["population.ploidy=1"]),
    ],
)
def test_every_notation_gives_the_same_landscape_and_keeps_its_names(
    run_paths, header, format_cells, format_name, arguments
):
    rows = "".join(f"{format_cells(name)},{value}\n" for name, value in reversed(FITNESS.items()))
    results = run_paths(f"{header},fitness\n{rows}", *arguments)
    assert dict(zip(results.genotype_name.values, results.fitness.values, strict=True)) == {
        format_name(name): value for name, value in FITNESS.items()
    }
    assert (results.accessible_paths.item(), results.indirect_paths, results.fewest_steps) == (0, 1, 3)
    peaks = read_output_table(results, "peaks.csv")
    assert peaks["genotype"].tolist() == [format_name("GK"), format_name("AQ")]
    assert peaks["end_probability"].tolist() == [0.5, 0.5]
    assert peaks["unmeasured_neighbours"].tolist() == [0, 1]
    assert read_output_table(results, "indirect_paths.csv").values.tolist() == [
        [" > ".join(map(format_name, ["AE", "TE", "TK", "GK"])), 0.5, 3, True, 0]
    ]
    retargeted = run_paths(f"{header},fitness\n{rows}", *arguments, f"target={format_name('TK')}")
    assert retargeted.order_probability.values.tolist() == [[1, 0]]


def test_a_biallelic_table_with_a_target_is_indexed_by_bit_mask(run_paths):
    rows = "".join(f"{mask:03b}"[::-1] + f",{1 + mask}\n" for mask in range(8))
    results = run_paths("genotype,fitness\n" + rows, "target=011")
    assert results.fitness.values.tolist() == list(range(1, 9))
    assert results.mutation.values.tolist() == ["m2", "m3"]
    assert results.visit_probability.values[0].tolist() == [1, 0, 0.5, 0, 0.5, 0, 1, 0]
    assert set(results.edge_target.values) == {2, 4, 6}


def test_a_reversion_can_open_a_path(run_paths):
    values = {"000": 1, "001": 2, "101": 3, "111": 4, "110": 5, "100": 0.1, "010": 0.2, "011": 0.3}
    results = run_paths(
        "genotype,fitness\n" + "".join(f"{genotype},{fitness}\n" for genotype, fitness in values.items()),
        "target=highest",
    )
    assert results.accessible_paths.item() == 0
    assert read_output_table(results, "indirect_paths.csv").values.tolist() == [
        ["000 > 001 > 101 > 111 > 110", 1, 4, True, 1]
    ]


@pytest.mark.parametrize("unmeasured_row", ["", "01,\n", "01,NA\n"])
def test_unmeasured_is_not_lethal(run_paths, unmeasured_row):
    text = f"genotype,fitness\n00,1\n{unmeasured_row}10,1.1\n11,1.5\n"
    results = run_paths(text)
    assert (results.accessible_paths.item(), results.undecided_paths) == (1, 1)
    assert "might also be accessible, but pass through unmeasured genotypes: 1." in results.findings
    assert results.genotype_name[2] == "01" and np.isnan(results.fitness[2])
    assert "undecided_paths" not in run_paths(text, "missing=lethal")
    # No value for 01 could make a path rise to a target that is below the ancestor.
    assert run_paths(text.replace("1.5", "0.9")).undecided_paths == 0


def test_standard_errors_propagate_to_graph_statistics(run_paths):
    # TK is above TE with probability Φ(1), and only then is there an indirect path to GK.
    rows = "".join(f"{name},{value},{0.2 * (name == 'TK')}\n" for name, value in FITNESS.items())
    results = run_paths("sequence,fitness,se\n" + rows, "ancestor=AE", "resamples=400")
    assert results.resampled_indirect_paths.mean() == pytest.approx(0.84, abs=0.06)
    peak = read_output_table(results, "peaks.csv").iloc[0]
    assert (peak["end_probability_low"], peak["end_probability_high"]) == (0, 0.5)
    summary = read_output_table(results, "summary.csv").iloc[0]
    assert summary["gamma_low"] < summary["gamma"] < summary["gamma_high"]


def test_an_ancestor_that_is_highest_has_peaks_but_no_paths(run_paths):
    results = run_paths(SEQUENCE_TABLE, "ancestor=GK", "report=true")
    assert "accessible_paths" not in results
    assert read_output_table(results, "peaks.csv")["end_probability"].tolist() == [1, 0]
    assert (results.output_directory / "figures" / "peaks.svg").exists()


def test_figures_draw_the_users_genotypes_and_their_fitness(run_paths):
    with evobatch.open_results(
        run_paths(SEQUENCE_TABLE, "ancestor=AE", "target=TK").output_directory
    ) as results:
        boxes = {text.get_text(): text for text in evobatch.draw(results, "paths_sswm").axes[0].texts}
        assert set(boxes) == {"AE\n1", "TE\n1.2", "AK\n0.6", "TK\n1.4"}
        assert (
            boxes["AK\n0.6"].get_bbox_patch().get_facecolor()
            != boxes["TE\n1.2"].get_bbox_patch().get_facecolor()
        )
        assert evobatch.draw(results, "climbs").axes[0].lines[0].get_ydata().tolist() == [1, 1.2, 1.4]
        assert [bar.get_width() for bar in evobatch.draw(results, "peaks").axes[0].patches[:2]] == [0.5, 0.5]


def test_too_many_rows_are_rejected_before_parsing(run_paths, monkeypatch):
    monkeypatch.setattr("evobatch.landscapes.table.MAX_ROWS", 5)
    monkeypatch.delattr("evobatch.landscapes.table.parse_table")
    with pytest.raises(InputError, match="has 9 lines; the limit is 5"):
        run_paths(SEQUENCE_TABLE, "ancestor=AE")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        (
            "Wu2016_GB1",
            ["ancestor=VDGV"],
            {"peaks_above_ancestor": 15, "target": "FWAA", "accessible_paths": 5, "orders": 24},
        ),
        ("Lite2020_ParD3", ["ancestor=DKE"], {"peaks_above_ancestor": 2, "genotypes": 7882}),
        ("Bakerlee2022_hap_YPDA", ["ancestor_fitness=0"], {"genotypes": 1023}),
        ("Bank2016a", ["ancestor=QFGFSAAAE"], {"genotypes": 640}),
        ("Domingo2018", ["ancestor=GUGCACCAAC"], {"genotypes": 4176}),
        ("Lunzer2005_fitness", ["ancestor=DDFAGR"], {"genotypes": 512}),
        ("Phillips2021_CR6261_h1", [], {"genotypes": 1887, "mutations": 11}),
    ],
)
def test_published_tables_run_unedited(run_paths, real_data, name, arguments, expected):
    results = run_paths(real_data / "landscapes" / f"{name}.csv.gz", *arguments)
    assert read_output_table(results, "summary.csv").iloc[0][list(expected)].to_dict() == expected
    assert results.end_probability.sum() == pytest.approx(1)


def test_grid_points_draw_separate_paths_and_abbreviate_long_sequences(tmp_path):
    suffix = "L" * 40
    (tmp_path / "table.csv").write_text(
        "sequence,w\n" + "".join(f"{sequence}{suffix},{fitness}\n" for sequence, fitness in FITNESS.items())
    )
    settings = {
        "table": tmp_path / "table.csv",
        "ancestor": f"AE{suffix}",
        "executor": "serial",
        "report": False,
    }
    sweep = {"target": [f"GK{suffix}", f"TK{suffix}"]}
    with evobatch.run("paths", settings, sweep=sweep, output=tmp_path / "out") as results:
        axes = evobatch.draw(results.isel(target=1), "climbs").axes[0]
        assert "From the ancestor to A1T+E2K" in results.findings
    assert axes.lines[0].get_ydata().tolist() == [1, 1.2, 1.4]
    assert [text.get_text() for text in axes.get_xticklabels()] == ["Ancestor", "A1T", "A1T+E2K"]
