"""Read a table of genotypes and fitness into one entry for each distinct measured genotype."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.cell_text import parse_floats
from evobatch.formats.magellan import parse_magellan
from evobatch.formats.tables import parse_table, read_table_text
from evobatch.landscapes import notations
from evobatch.landscapes.columns import (
    GENOTYPE_HEADER_PATTERN,
    MISSING_VALUE_SPELLINGS,
    ColumnRoles,
    assign_column_names,
    find_genotype_name_columns,
    infer_column_roles,
    is_allele_column_pair,
)
from evobatch.landscapes.genotypes import (
    WILD_TYPE_NAMES,
    GenotypeTable,
    Locus,
    parse_mutation_list,
    rank_genotypes,
)

MAX_REPORTED_PROBLEMS = 5
MAX_ROWS = 4_000_000
MAX_VALUES = 50_000_000
SUMMARY_ROW_PATTERN = re.compile(r"((grand )?totals?|sum|mean|average|median|min|max|sd|stdev):?")


@dataclass(frozen=True)
class LandscapeTableOptions:
    """The user's settings that determine how a table is parsed."""

    columns: ColumnRoles = field(default_factory=ColumnRoles)
    ancestor: Sequence[str] = ()
    ancestor_fitness: float | None = None
    locus_names: Sequence[str] = ()  # the `mutations` setting
    ploidy: int | None = None
    should_pool_duplicates: bool = False
    is_blank_missing: bool = True
    sheet: str | None = None  # of a workbook


@dataclass(frozen=True, eq=False)
class LandscapeTable:
    """One entry for each measured genotype, sorted by allele codes, so that the ancestor is first."""

    genotypes: GenotypeTable
    row_numbers: NDArray[np.int64]  # in the file; 0 for an ancestor that `ancestor_fitness` added
    values: NDArray[np.float64]  # shape (entries, replicates), padded with trailing NaN
    standard_errors: NDArray[np.float64] | None  # shape (entries,)
    columns: ColumnRoles  # as configured or inferred
    unused_columns: tuple[str, ...]
    unchanged_names: tuple[str, ...] = ()  # of the omitted rows, such as A2A, that repeat the wild type


def read_landscape_table(path: Path, options: LandscapeTableOptions) -> LandscapeTable:
    """Read and validate a table of genotypes and their fitness.

    Parameters
    ----------
    path : Path
        A workbook, or a CSV, TSV or MAGELLAN file, which may be gzipped.
    options : LandscapeTableOptions
        The column roles, the ancestor, and the handling of duplicate rows and blank cells.

    Returns
    -------
    LandscapeTable
        One entry per distinct genotype, with the ancestor first: its allele codes in `genotypes`, its fitness
        `values` (entries, replicates) on the scale of the file, and any `standard_errors` (entries,).

    Raises
    ------
    InputError
        If the table is invalid. The message names the file and, where possible, the row.
    """
    with prefix_errors(path):
        cells, magellan_columns = _read_cells(path, options.sheet)
        cells = assign_column_names(cells)
        if magellan_columns:
            *locus_columns, fitness_column = magellan_columns
            columns = ColumnRoles(
                options.columns.genotype or locus_columns,
                options.columns.fitness or [fitness_column],
                options.columns.error,
            )
            options = replace(options, columns=columns, ploidy=1)
        columns = infer_column_roles(cells, options.columns)
        may_be_blank = options.is_blank_missing or len(columns.fitness) > 1
        values = np.column_stack(
            [parse_numeric_column(cells[name], may_be_blank) for name in columns.fitness]
        )
        is_blank = np.isnan(values).all(axis=1)
        if not options.is_blank_missing:
            _raise_if_problems([f"row {row} has no fitness." for row in cells.index[is_blank]])
        measured_indices = np.flatnonzero(~is_blank)
        standard_errors = (
            None
            if columns.error is None
            else parse_numeric_column(cells[columns.error].iloc[measured_indices], False)
        )
        row_numbers = cells.index.to_numpy()[measured_indices]
        if standard_errors is not None:
            _raise_if_problems(
                [
                    f"row {row}: a standard error cannot be negative."
                    for row in row_numbers[standard_errors < 0]
                ]
            )
        all_cells, cells = cells, cells.iloc[measured_indices] if is_blank.any() else cells
        if len(measured_indices) < 1 + (options.ancestor_fitness is None):
            raise InputError("needs the fitness of two genotypes or more.")
        _reject_summary_rows(cells)
        _reject_empty_columns(cells, columns)
        with (
            _explain_blank_ancestor(all_cells, is_blank, columns, options),
            _explain_inferred_column(cells, columns, options),
        ):
            genotypes = _parse_genotypes(cells, columns, options)
        used_columns = {*columns.genotype, *columns.fitness, columns.error}
        unused_columns = tuple(
            name
            for name in cells
            if name not in used_columns and not GENOTYPE_HEADER_PATTERN.fullmatch(name.lower())
        )
        if "".join(cells[list(unused_columns)].iloc[-1]) == genotypes.names[-1]:
            unused_columns = ()  # they only repeat the sequence, one position per column
        table = LandscapeTable(
            genotypes, row_numbers, values[measured_indices], standard_errors, columns, unused_columns
        )
        with _explain_blank_ancestor(all_cells, is_blank, columns, options):
            table = _ensure_ancestor_row(_omit_unchanged_rows(table, options), options)
        return _group_rows_by_genotype(table, options.should_pool_duplicates)


def _reject_empty_columns(cells: pd.DataFrame, columns: ColumnRoles) -> None:
    """Raise `InputError` if all genotype `columns` of `cells` are empty; one empty locus is invariant.

    `cells` holds the text of the data rows that have a fitness, and `columns.genotype` names its genotype
    columns.
    """
    if all((cells[name] == "").all() for name in columns.genotype):
        raise InputError(
            f"column {format_truncated_list(columns.genotype)} "
            f"is empty in all {len(cells):,} rows with a fitness. "
            "Fill in the genotypes, or name the column that has them with columns.genotype=NAME."
        )


@contextmanager
def _explain_blank_ancestor(
    cells: pd.DataFrame, is_blank: NDArray[np.bool_], columns: ColumnRoles, options: LandscapeTableOptions
) -> Iterator[None]:
    """Replace an `InputError` from the `with` block if its cause is that the ancestor has no fitness.

    `cells` holds the text of all data rows, and `is_blank`, shape (rows,), marks those without a fitness. The
    genotypes are parsed with the column roles `columns` and the settings `options`, to find the ancestor's
    rows. Any other error propagates unchanged.
    """
    try:
        yield
    except InputError as error:
        if not is_blank.any() or options.ancestor_fitness is not None:
            raise
        try:
            genotypes = _parse_genotypes(cells, columns, options)
        except InputError:
            raise error from None
        ancestor_indices = np.flatnonzero(_is_ancestor(genotypes))
        if not len(ancestor_indices) or not is_blank[ancestor_indices].all():
            raise
        raise InputError(
            f"row {cells.index[ancestor_indices[0]]}: column {format_truncated_list(columns.fitness)} "
            "is blank or NA for the "
            f"ancestor, {genotypes.names[ancestor_indices[0]]}. Fill in its fitness, or give that with "
            "ancestor_fitness=NUMBER."
        ) from None


@contextmanager
def _explain_inferred_column(
    cells: pd.DataFrame, columns: ColumnRoles, options: LandscapeTableOptions
) -> Iterator[None]:
    """Add to an `InputError` from the `with` block that the genotype column was chosen by its position.

    `cells` holds the text of the data rows, and `columns` their roles. Nothing is added if `options` or a
    header name that column, or if there is no other.
    """
    try:
        yield
    except InputError as error:
        name = columns.genotype[0]
        if (
            options.columns.genotype
            or len(columns.genotype) > 1
            or GENOTYPE_HEADER_PATTERN.fullmatch(name.lower())
            or cells.shape[1] == 1 + len(columns.fitness)
        ):
            raise
        hint = f"the genotypes were taken from column {name}. To use another, set columns.genotype=NAME."
        raise InputError(*error.problems, hint) from None


def _is_ancestor(genotypes: GenotypeTable) -> NDArray[np.bool_]:
    """Return the mask, shape (rows,), of the rows of `genotypes` that have no derived allele."""
    return np.asarray(~(genotypes.first_alleles.any(axis=1) | genotypes.second_alleles.any(axis=1)))


def _read_cells(path: Path, sheet: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the text cells of the file at `path` and, for MAGELLAN, the names of its loci and fitness.

    The file is CSV, TSV, MAGELLAN, or a workbook of which `sheet` names the sheet. The cells are indexed by
    the file's row numbers, and include any header as their first row. The names are empty for other formats.
    """
    text = read_table_text(path, sheet=sheet)
    if text.lstrip().startswith(("##fileformat=VCF", "#CHROM\tPOS")):
        raise InputError("is a VCF file, not a table of genotypes and their fitness.")
    if text.count("\n") > MAX_ROWS + 1:
        raise InputError(f"has {text.count(chr(10)):,} lines; the limit is {MAX_ROWS:,}.")
    return parse_magellan(text) or (parse_table(text), [])


def _raise_if_problems(problems: Sequence[str]) -> None:
    """Raise `InputError` with the first `MAX_REPORTED_PROBLEMS` of `problems`, if there are any."""
    if problems:
        omitted_count = len(problems) - MAX_REPORTED_PROBLEMS
        raise InputError(
            *problems[:MAX_REPORTED_PROBLEMS],
            *([f"and {omitted_count:,} more rows like these."] * (omitted_count > 0)),
        )


def _reject_summary_rows(cells: pd.DataFrame) -> None:
    """Raise `InputError` if one of the last rows of `cells` is a summary, such as a total or a mean.

    `cells` holds the text of the data rows, indexed by the file's row numbers. A summary could be parsed as a
    genotype with a rare allele. MEAN in upper case may be a sequence.
    """
    for name, last_cells in cells.iloc[-MAX_REPORTED_PROBLEMS:].items():
        for row, cell in last_cells.items():
            if SUMMARY_ROW_PATTERN.fullmatch(cell.lower()) and not (
                cell.isupper() and len(cell) == len(cells[name].iloc[0])
            ):
                raise InputError(
                    f"row {row} is headed {cell!r}, so it seems not to be a genotype. Delete it."
                )


def parse_numeric_column(column: pd.Series, may_be_blank: bool) -> NDArray[np.float64]:
    """Return the text `column` as floats, with NaN for missing values if `may_be_blank` allows them.

    `column` is indexed by the file's row numbers, for error messages. A missing value is a blank cell or a
    spelling such as NA. The result has shape (rows,). Any other cell that is not a finite number raises
    `InputError`.
    """
    joined_text = "".join(column.tolist())
    if "," in joined_text:
        with_comma = column[column.str.contains(",", regex=False)]
        if "." in joined_text or with_comma.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all():
            raise InputError(
                f"row {with_comma.index[0]}: the comma in {with_comma.iloc[0]!r} could mark decimals or "
                f"thousands. Write column {column.name} with decimal points and no thousands separators."
            )
    numbers = parse_floats(column)
    advice = ", or leave the cell blank if it was not measured" * may_be_blank
    _raise_if_problems(
        [
            f"row {row}: {column.name} is {cell!r}, which is not a number. Write a number{advice}."
            for row, cell in column[~np.isfinite(numbers)].items()
            if not (may_be_blank and cell.lower() in MISSING_VALUE_SPELLINGS)
        ]
    )
    return numbers


def _parse_genotypes(
    cells: pd.DataFrame, columns: ColumnRoles, options: LandscapeTableOptions
) -> GenotypeTable:
    """Return the genotype of each row of `cells`, parsed in the notation of its genotype `columns`.

    `cells` holds the text of the data rows, indexed by the file's row numbers, and `columns.genotype` names
    the columns to parse. `options` supplies the ancestor, the ploidy and the locus names. The result has the
    loci, and allele codes of shape (rows, loci), in which 0 is the ancestral allele.
    """
    genotype_cells, ancestor = cells[list(columns.genotype)], options.ancestor
    name_columns = [name for name in find_genotype_name_columns(cells) if name not in genotype_cells]
    for name in name_columns if ancestor else ():  # the ancestor may be named as in any of these columns
        if len(ancestor_rows := genotype_cells[cells[name] == "".join(ancestor)]):
            ancestor = ancestor_rows.iloc[0].tolist()[: 1 if is_allele_column_pair(genotype_cells) else None]
    if genotype_cells.shape[1] == 1:
        genotypes = notations.parse_genotype_column(genotype_cells.iloc[:, 0], ancestor, options.ploidy)
    elif is_allele_column_pair(genotype_cells):
        genotypes = notations.parse_allele_columns(
            genotype_cells.iloc[:, 0], genotype_cells.iloc[:, 1], ancestor
        )
    else:
        genotypes = notations.parse_locus_columns(genotype_cells, ancestor, options.ploidy)
        # A spreadsheet may have converted digit strings to numbers, so those are not used as names.
        if name_columns and not cells[name_columns[0]].str.isdecimal().all():
            genotypes = replace(genotypes, names=cells[name_columns[0]].to_numpy(object))
    if not options.locus_names:
        return genotypes
    if not len(options.locus_names) == len(set(options.locus_names)) == len(genotypes.loci):
        raise InputError(
            f"mutations=[{','.join(options.locus_names)}] "
            f"must give {len(genotypes.loci)} different names, one per locus."
        )
    names_and_loci = zip(options.locus_names, genotypes.loci, strict=True)
    return replace(
        genotypes,
        loci=tuple(Locus.from_states(name, locus.states, locus.position) for name, locus in names_and_loci),
    )


def _omit_unchanged_rows(table: LandscapeTable, options: LandscapeTableOptions) -> LandscapeTable:
    """Return `table` without the rows, such as A2A or _sy, that measure the wild type under another name.

    `table` has one entry per measured row. Those rows stay if `options` pool duplicates, or if neither
    another row nor `options.ancestor_fitness` gives the wild type's fitness.
    """
    genotypes = table.genotypes
    if genotypes.notation != "names" or options.should_pool_duplicates:
        return table
    ancestor_indices = np.flatnonzero(_is_ancestor(genotypes))
    omitted_indices = [
        index
        for index in ancestor_indices
        if (name := genotypes.names[index]).lower() not in WILD_TYPE_NAMES and not parse_mutation_list(name)
    ]
    if not omitted_indices or (
        len(omitted_indices) == len(ancestor_indices) and options.ancestor_fitness is None
    ):
        return table
    kept_indices = np.delete(np.arange(len(table.row_numbers)), omitted_indices)
    return replace(
        table,
        genotypes=genotypes.select_rows(kept_indices),
        row_numbers=table.row_numbers[kept_indices],
        values=table.values[kept_indices],
        standard_errors=None if table.standard_errors is None else table.standard_errors[kept_indices],
        unchanged_names=tuple(genotypes.names[omitted_indices]),
    )


def _ensure_ancestor_row(table: LandscapeTable, options: LandscapeTableOptions) -> LandscapeTable:
    """Return `table` with a row for the ancestor, added from `options.ancestor_fitness` if it has none.

    The ancestor is the genotype with no derived allele. An added row comes last, with row number 0 and any
    standard error 0. Raises `InputError` unless exactly one of the two gives the ancestor's fitness.
    """
    genotypes = table.genotypes
    ancestor_rows = table.row_numbers[_is_ancestor(genotypes)]
    if len(ancestor_rows) and options.ancestor_fitness is not None:
        raise InputError(
            f"row {ancestor_rows[0]} has the ancestor's fitness already. "
            f"Remove ancestor_fitness={options.ancestor_fitness:g}."
        )
    if len(ancestor_rows):
        return table
    genotypes = genotypes.append_ancestor()
    if options.ancestor_fitness is None:
        name = "".join(options.ancestor) if len(options.ancestor) == 1 else genotypes.names[-1]
        raise InputError(
            f"has no row for the ancestor, {name} (the wild type). Add one with its fitness, give that with "
            "ancestor_fitness=NUMBER, or name a genotype of the table with ancestor=GENOTYPE."
        )
    values = np.concatenate([table.values, np.full((1, table.values.shape[1]), np.nan)])
    values[-1, 0] = options.ancestor_fitness
    standard_errors = None if table.standard_errors is None else np.append(table.standard_errors, 0.0)
    return replace(
        table,
        genotypes=genotypes,
        row_numbers=np.append(table.row_numbers, 0),
        values=values,
        standard_errors=standard_errors,
    )


def _group_rows_by_genotype(table: LandscapeTable, should_pool_duplicates: bool) -> LandscapeTable:
    """Return `table` with one entry per distinct genotype, sorted by allele codes.

    `table` has one entry per measured row of the file. In the result the ancestor is first, and `values` has
    shape (genotypes, replicates), with each row ascending and padded with NaN. Rows with the same genotype
    become replicates if `should_pool_duplicates`, and otherwise raise `InputError`.
    """
    genotypes = table.genotypes
    if genotypes.second_alleles is genotypes.first_alleles:
        genotype_keys = rank_genotypes(genotypes.first_alleles)
    else:
        allele_ranks = rank_genotypes(
            np.concatenate([genotypes.first_alleles, genotypes.second_alleles])
        ).reshape(2, -1)
        genotype_keys = allele_ranks.max(axis=0) << 32 | allele_ranks.min(axis=0)
    _, first_rows, entry_indices = np.unique(genotype_keys, return_index=True, return_inverse=True)
    duplicate_rows = np.flatnonzero(first_rows[entry_indices] != np.arange(len(entry_indices)))
    if len(duplicate_rows) and not should_pool_duplicates:
        problems = [
            f"row {table.row_numbers[row]} repeats genotype {genotypes.names[row]} of row "
            f"{table.row_numbers[first_rows[entry_indices[row]]]}. "
            "Delete one, or set duplicates=replicates to pool them."
            for row in duplicate_rows[:MAX_REPORTED_PROBLEMS]
        ]
        _raise_if_problems(problems + [""] * (len(duplicate_rows) - len(problems)))
    if table.standard_errors is not None and (len(duplicate_rows) or table.values.shape[1] > 1):
        raise InputError("has both replicates and standard errors. Keep one of them.")
    replicate_indices = pd.Series(entry_indices).groupby(entry_indices).cumcount().to_numpy()
    shape = (len(first_rows), int(replicate_indices.max()) + 1, table.values.shape[1])
    if np.prod(shape) > MAX_VALUES:
        raise InputError(f"has {np.prod(shape):,} genotypes times replicates; the limit is {MAX_VALUES:,}.")
    values = np.full(shape, np.nan)
    values[entry_indices, replicate_indices] = table.values
    return replace(
        table,
        genotypes=genotypes.select_rows(first_rows),
        row_numbers=table.row_numbers[first_rows],
        values=np.sort(values.reshape(len(first_rows), -1), axis=1),
        standard_errors=None if table.standard_errors is None else table.standard_errors[first_rows],
    )
