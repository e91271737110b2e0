from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evobatch.errors import InputError
from evobatch.landscapes.table import LandscapeTableOptions, read_landscape_table

VALID_TABLES = [
    b"genotype,fitness,se\n00,1,0.1\n01,1.2,0.1\n10,0.9,0.2\n11,1.5,0.1\n",
    b"genotype;rep1;rep2\nwt;1;1,1\nA1G;1,2;NA\nE4K;0,9;1\nA1G+E4K;2;2\n",
    b"allele1\tallele2\tw\n0\t0\t1\n0\t1\t1.3\n1\t1\t1.1\n",
]
INSERTED_BYTES = [
    b"",
    b"\0",
    b"\xff",
    b"1e999",
    b"nan",
    "²".encode(),
    *(bytes([byte]) for byte in b'",;\t\n+/-.012'),
]


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    """A function that writes bytes to a file, and returns the landscape table read from it."""
    path = tmp_path_factory.mktemp("tables") / "landscape.csv"

    def write_and_read(content):
        path.write_bytes(content)
        return read_landscape_table(path, LandscapeTableOptions())

    return write_and_read


@given(
    fitness=st.lists(st.integers(1, 999).map(lambda percent: percent / 100), min_size=8, max_size=8),
    order=st.permutations(range(8)),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    preamble=st.sampled_from(["", "\ufeff", "\n", "My landscape\n\n"]),
    column_per_locus=st.booleans(),
)
def test_fitness_is_independent_of_csv_dialect_and_row_order(
    read_content, fitness, order, separator, line_end, preamble, column_per_locus
):
    rows = [[*(["a", "b", "c"] if column_per_locus else ["Genotype "]), "Fitness"]]
    for allele in order:
        bits = f"{allele:03b}"[::-1]
        rows.append([*(bits if column_per_locus else [bits]), str(fitness[allele])])
    text = preamble + "\n".join(map(separator.join, rows))
    table = read_content(text.replace("\n", line_end).encode())
    assert (table.genotypes.first_alleles @ [1, 2, 4]).tolist() == list(range(8))
    assert table.values[:, 0].tolist() == fitness


@pytest.mark.parametrize("content", VALID_TABLES)
def test_valid_tables_are_parsed(read_content, content):
    assert len(read_content(content).values) == content.count(b"\n") - 1


@settings(max_examples=300)
@given(
    st.sampled_from(VALID_TABLES),
    st.lists(st.tuples(st.integers(0, 70), st.integers(0, 3), st.sampled_from(INSERTED_BYTES)), max_size=3),
)
def test_corrupted_bytes_give_a_valid_table_or_an_input_error(read_content, content, edits):
    for position, deleted_count, inserted in edits:
        content = content[:position] + inserted + content[position + deleted_count :]
    with suppress(InputError):
        table = read_content(content)
        pairs = set(
            zip(
                map(bytes, table.genotypes.first_alleles),
                map(bytes, table.genotypes.second_alleles),
                strict=True,
            )
        )
        assert len(pairs) == len(table.values)
        assert np.isfinite(table.values[:, 0]).all()
