"""One table in many ordinary layouts gives the same result or a refusal, and never another result."""

import random
from collections import Counter

import pytest

from evobatch.errors import InputError
from evobatch.formats.trait_tables import read_traits
from evobatch.landscapes.table import LandscapeTableOptions, read_landscape_table
from tests.formats.table_files import FILE_FORMATS, write_table

TITLES = [[], [], [], [["Table S1"], []], [["# exported by a script, in May"]], [["Saved", "2024"], []]]
HABITAT_BY_TAXON = {
    "Alpa_una": "forêt",
    "Alpa_duo": "dry",
    "Brex_tria": "dry",
    "Brex_vora": "forêt",
    "Cyna_penta": "forêt",
    "Dorv_sexa": "dry",
    "Elmo_septa": "",
    "Fyra_octa": "dry",
}
UNUSED_HABITATS = {"Zuma_prima": "dry", "Zuma_altera": "cave", "Alpa_tertia": "marsh", "Yola_nova": "NA"}
MUTATIONS = ["A2G", "E3K", "M4T"]
HGVS_NAMES = ["p.Ala2Gly", "p.Glu3Lys", "p.Met4Thr"]
FITNESS = [3, 2, 8, 32, 1, 4, 5, 256]  # by bit mask; whole numbers, as for a MIC


def build_shuffled_rows(rng, columns):
    """Return the rows of `columns`, cells by heading, in a random row and column order, below any title."""
    headings = rng.sample(list(columns), len(columns))
    body = list(map(list, zip(*(columns[heading] for heading in headings), strict=True)))
    rng.shuffle(body)
    rows = [headings, *body]
    if rng.random() < 0.2:
        rows = [[str(index) if index else "", *row] for index, row in enumerate(rows)]
    if rng.random() < 0.2:
        rows.insert(rng.randrange(1, len(rows)), [])
    return [*rng.choice(TITLES), *rows]


def draw_trait_rows(rng):
    """Return the rows of the habitat table in a random layout."""
    habitats = HABITAT_BY_TAXON | dict(rng.sample(sorted(UNUSED_HABITATS.items()), rng.randrange(5)))
    columns = {"habitat": list(habitats.values())}
    genera, epithets = zip(*(name.split("_") for name in habitats), strict=True)
    if rng.random() < 0.25:
        columns |= {"Genus": genera, rng.choice(["Species", "epithet"]): epithets}
    else:
        heading = rng.choice(["taxon", "Species", "Scientific", "Scientific name", "Art", "espèce", "sp."])
        columns[heading] = [name.replace("_", rng.choice("_ ")) for name in habitats]
    unused_columns = {
        "mass": [f"{rng.uniform(1, 90):.2f}" for _ in habitats],
        "note": [rng.choice(["", "", f"author’s estimate {index}"]) for index in range(len(habitats))],
        "source": ["Müller, 1999"] * len(habitats),
    }
    return build_shuffled_rows(
        rng, columns | dict(rng.sample(sorted(unused_columns.items()), rng.randrange(4)))
    )


def draw_landscape_rows(rng):
    """Return the rows of the three-locus landscape in a random layout."""
    bits = [[mask >> locus & 1 for locus in range(3)] for mask in range(8)]
    names, separator = rng.choice([(MUTATIONS, "+"), (MUTATIONS, ":"), (HGVS_NAMES, ", ")])
    genotypes = rng.choice(
        [
            ["".join(map(str, row)) for row in bits],
            [
                separator.join(name for name, bit in zip(names, row, strict=True) if bit) or "WT"
                for row in bits
            ],
        ]
    )
    columns = {rng.choice(["genotype", "Variant", "mutations", "clone"]): genotypes}
    columns[rng.choice(["fitness", "Fitness (µg/ml)", "MIC", "phenotypes", "score"])] = list(
        map(str, FITNESS)
    )
    unused_columns = {
        rng.choice(["sd", "stdeviations", "spread"]): [f"{rng.uniform(0.1, 0.9):.2f}" for _ in bits],
        rng.choice(["n", "reads"]): [str(rng.randrange(10, 900)) for _ in bits],
        "notes": [rng.choice(["", "à répéter"]) for _ in bits],
        "medium": ["LB"] * 8,
    }
    return build_shuffled_rows(
        rng, columns | dict(rng.sample(sorted(unused_columns.items()), rng.randrange(4)))
    )


def read_habitats(path):
    """Return the habitat of each analysed taxon in the table at `path`, read with no settings."""
    table = read_traits(path, list(HABITAT_BY_TAXON))
    if "habitat" not in table.trait_names:
        return table.trait_names
    return {
        taxon: table.states_by_taxon[taxon][table.trait_names.index("habitat")] for taxon in HABITAT_BY_TAXON
    }


def read_fitness(path):
    """Return the fitness by bit mask in the table at `path`, read with no settings."""
    table = read_landscape_table(path, LandscapeTableOptions())
    alleles = table.genotypes.first_alleles
    masks = alleles @ [2**locus for locus in range(alleles.shape[1])]
    return dict(zip(masks.tolist(), table.values.ravel().tolist(), strict=True))


@pytest.mark.parametrize(
    ("draw_rows", "read_result", "expected", "min_read_fraction"),
    [
        (draw_trait_rows, read_habitats, HABITAT_BY_TAXON, 0.8),
        (draw_landscape_rows, read_fitness, dict(enumerate(FITNESS)), 0.5),
    ],
)
@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 300), marks=pytest.mark.slow)])
def test_a_layout_gives_the_same_result_or_a_refusal(
    tmp_path, draw_rows, read_result, expected, min_read_fraction, seeds
):
    read_counts = Counter()
    for seed in seeds:
        rows, file_format = draw_rows(random.Random(seed)), FILE_FORMATS[seed % len(FILE_FORMATS)]
        try:
            result = read_result(write_table(tmp_path / "table", rows, file_format))
        except InputError:
            continue
        assert result == expected, (seed, file_format, rows)
        read_counts[file_format] += 1
    assert set(read_counts) == set(FILE_FORMATS)
    assert read_counts.total() >= min_read_fraction * len(seeds)
