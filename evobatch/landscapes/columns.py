"""Infer which columns of a table hold the genotype, the fitness and its standard error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from evobatch.errors import InputError, format_suggestion, format_truncated_list
from evobatch.formats.cell_text import parse_floats
from evobatch.landscapes.notations import COPY_COUNT_BY_STATE

_PLAIN_GENOTYPE_HEADER_PATTERN = re.compile(r"(genotype|sequence|mutation|mutant|variant|haplotype|allele)s?")
GENOTYPE_HEADER_PATTERN = re.compile(
    rf"{_PLAIN_GENOTYPE_HEADER_PATTERN.pattern}|(.*[ _.])?(sequence|seq|substitution)s?|hgvs.*"
)
_ALLELE_HEADER_PATTERN = re.compile(r"(allele|haplotype)[ _.]?[12ab]")
_ERROR_HEADER_PATTERN = re.compile(r"(.*[ _.(])?(se|sem|err|error|stderr)([ _.)].*)?")
_METADATA_HEADER_PATTERN = re.compile(
    r"(.*[ _.(])?(sd|std|std?dev[a-z]*|deviations?|sigma|var|variance)([ _.)].*)?"
    r"|n|id|rep|(n[ _.])?replicates?|notes?"
)
_FITNESS_HEADER_PATTERN = re.compile(r".*fitness.*|(w|rep|replicate)[ _.]?\d+|w")
# The main measurement in the tables of MaveDB and Enrich2, and of gpmap.
_SCORE_HEADERS = ("score", "phenotypes")
_SAMPLE_ROW_COUNT = 2000
_MAX_HEADER_ROWS = 3
MISSING_VALUE_SPELLINGS = {"", "na", "n/a", "nan", "#n/a", "nd", "n.d.", "null", "-"}


@dataclass(frozen=True)
class ColumnRoles:
    """The column names for each role. `infer_column_roles` fills in the roles that are empty."""

    genotype: Sequence[str] = ()
    fitness: Sequence[str] = ()
    error: str | None = None

    def describe(self) -> str:
        """Return a sentence that tells the user which columns have which role."""
        error = f", with standard errors from {self.error}" if self.error else ""
        return (
            f"Genotypes were read from the column{'s' * (len(self.genotype) > 1)} "
            f"{format_truncated_list(self.genotype, 20)}, and fitness from "
            f"{format_truncated_list(self.fitness, 20)}{error}."
        )


def assign_column_names(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the data rows of the text table `cells`, with its first row as the column names.

    A table without a header gets the names m1, m2, ... (or `genotype`) and `fitness`. An unnamed first
    column of row numbers is dropped, and the rows of a stacked header are joined.
    """
    if len(cells) < 2:
        raise InputError("needs a row for each genotype, with its fitness.")
    first_row = cells.iloc[0]
    if _starts_with_data(cells):
        loci = [f"m{locus + 1}" for locus in range(cells.shape[1] - 1)]
        return cells.set_axis([*(loci if len(loci) > 1 else ["genotype"]), "fitness"], axis=1)
    headings, header_row_count = _join_header_rows(cells)
    names = [name or f"column {position + 1}" for position, name in enumerate(headings)]
    duplicate_names = sorted({name for name in names if names.count(name) > 1})
    if duplicate_names:
        raise InputError(f"row {cells.index[0]}: two columns are named {duplicate_names[0]}. Rename one.")
    body = cells.iloc[header_row_count:].set_axis(names, axis=1)
    return (
        body.iloc[:, 1:]
        if not first_row.iloc[0] and len(names) > 2 and _is_row_index(body.iloc[:, 0])
        else body
    )


def _starts_with_data(cells: pd.DataFrame) -> bool:
    """Return whether the first row of the text table `cells` is a genotype and its fitness, not a header."""
    first_row = cells.iloc[0].str.lower()
    if any(map(_FITNESS_HEADER_PATTERN.fullmatch, first_row)):
        return False
    if first_row.iloc[-1]:
        return (
            first_row.iloc[-1] in MISSING_VALUE_SPELLINGS or np.isfinite(parse_floats(first_row.iloc[-1:]))[0]
        )
    # The empty cell is either a missing fitness, or the heading of an unnamed column.
    if len(first_row) == 2:
        return not GENOTYPE_HEADER_PATTERN.fullmatch(first_row.iloc[0])
    return bool((cells.iloc[1:, :-1] == cells.iloc[0, :-1]).any().all())


def _join_header_rows(cells: pd.DataFrame) -> tuple[list[str], int]:
    """Return the heading of each column of the text table `cells`, and the number of rows that they occupy.

    Enrich2 and pandas stack several rows, of which the first repeats its names. A heading then joins, with
    underscores, its cells in those rows that distinguish the columns. Any other header is the first row.
    """
    rows = cells.iloc[: min(_MAX_HEADER_ROWS, len(cells) - 1), 1:].to_numpy().tolist()
    for row_count, row in enumerate(rows, 1):
        if row_count > 1 and (not all(row) or np.isfinite(parse_floats(pd.Series(row))).any()):
            break
        levels = [level for level in rows[:row_count] if len(set(level)) > 1]
        if len(set(headings := list(map("_".join, zip(*levels, strict=True))))) == len(row) > 1:
            return [cells.iat[row_count - 1, 0], *headings], row_count
        if not all(row):
            break
    return cells.iloc[0].tolist(), 1


def infer_column_roles(cells: pd.DataFrame, configured: ColumnRoles) -> ColumnRoles:
    """Return the `configured` roles, with each empty one inferred from the headers and text of `cells`.

    `cells` holds the text of the data rows, under the table's column names. `configured` has the column names
    that the user set for `genotype`, `fitness` (several for replicates) and `error` (the standard error,
    which may remain None). Raises `InputError` if a configured column does not exist, or if the fitness
    column is ambiguous.
    """
    names = list(cells.columns)
    configured_names = [
        *configured.genotype,
        *configured.fitness,
        *([configured.error] if configured.error else []),
    ]
    for name in configured_names:
        if name not in names:
            raise InputError(
                f"has no column {name}, only {format_truncated_list(names, 30)}."
                f"{format_suggestion(name, names)}"
            )
    unassigned = [name for name in names if name not in configured_names]
    loci = (
        []
        if configured.genotype
        else _find_loci_with_reserved_names(cells[unassigned], bool(configured.fitness))
    )

    def pop_matching_columns(pattern: re.Pattern[str]) -> list[str]:
        """Remove and return the unassigned non-locus column names that match `pattern`.

        `pattern` must match the whole name in lower case.
        """
        matching = [name for name in unassigned if pattern.fullmatch(name.lower()) and name not in loci]
        unassigned[:] = [name for name in unassigned if name not in matching]
        return matching

    error_columns, _, fitness = (
        pop_matching_columns(_ERROR_HEADER_PATTERN),
        pop_matching_columns(_METADATA_HEADER_PATTERN),
        pop_matching_columns(_FITNESS_HEADER_PATTERN),
    )
    rivals: list[str] = []
    if not (configured.fitness or fitness):
        # If no header matches, fitness is the only numeric column that is no part of the genotype.
        sample = cells[unassigned].iloc[:_SAMPLE_ROW_COUNT]
        numeric_names = [
            name
            for name in unassigned
            if np.isfinite(parse_floats(sample[name])).mean() > 0.5
            and not sample[name].str.fullmatch(r"0\d+").any()
            and not sample[name].str.fullmatch(r"-?[01](\.0)?").all()
            and not GENOTYPE_HEADER_PATTERN.fullmatch(name.lower())
            and not _ALLELE_HEADER_PATTERN.fullmatch(name.lower())
        ]
        fitness = [name for name in numeric_names if name.lower() in _SCORE_HEADERS]
        if not fitness:
            rivals = [name for name in numeric_names if cells[name].nunique() > 1]
            fitness = [
                name
                for name in rivals or numeric_names
                if (name != unassigned[0] or len(numeric_names) == 1 or _has_fractions(sample[name]))
                and not sample[name].str.fullmatch(r"[012]|-1").all()
            ]
        unassigned = [name for name in unassigned if name not in fitness]
    if not configured.fitness and len(fitness) != 1 and not _is_numbered_sequence(fitness):
        raise _make_fitness_error(fitness or names)
    fitness = list(configured.fitness or fitness)
    genotype = configured.genotype or _infer_genotype_columns(cells[unassigned])
    if set(rivals) - {*genotype, *fitness}:
        raise _make_fitness_error([name for name in rivals if name not in genotype])
    # An inferred error column can be attributed safely only to a single, inferred fitness column.
    has_error_column = len(error_columns) == 1 and len(fitness) == 1 and not configured.fitness
    return replace(
        configured,
        genotype=genotype,
        fitness=fitness,
        error=configured.error or (error_columns[0] if has_error_column else None),
    )


def _make_fitness_error(candidates: Sequence[str]) -> InputError:
    """Return the error that asks which of the column names `candidates` holds fitness."""
    return InputError(
        f"which of {format_truncated_list(candidates, 30)} holds fitness? "
        "Set columns.fitness=NAME, or 'columns.fitness=[NAME,NAME]' for replicates."
    )


def find_genotype_name_columns(cells: pd.DataFrame) -> list[str]:
    """Return the names of the columns of `cells` whose header denotes a complete genotype.

    `cells` holds the text of the data rows, under the table's column names. Plain headers, such as
    "genotype", come first. Constant columns are omitted unless all are constant.
    """
    candidates = [name for name in cells if GENOTYPE_HEADER_PATTERN.fullmatch(name.lower())]
    # MaveDB fills the columns that it does not use with NA.
    varying = [name for name in candidates if (cells[name] != cells[name].iloc[0]).any()]
    return sorted(
        varying or candidates, key=lambda name: not _PLAIN_GENOTYPE_HEADER_PATTERN.fullmatch(name.lower())
    )


def is_allele_column_pair(cells: pd.DataFrame) -> bool:
    """Return whether `cells` is two columns that hold a diploid's two alleles, rather than two loci.

    `cells` holds the text of the data rows of the candidate genotype columns. The result is true if there are
    two, with headers such as allele1 and allele2, and the first is not all single characters.
    """
    has_allele_headers = cells.shape[1] == 2 and all(
        _ALLELE_HEADER_PATTERN.fullmatch(name.lower()) for name in cells.columns
    )
    return has_allele_headers and bool((cells.iloc[:, 0].str.len() != 1).any())


def _find_loci_with_reserved_names(cells: pd.DataFrame, has_fitness: bool) -> list[str]:
    """Return the names of the columns of `cells`, such as W, N or SE, that are loci despite their header.

    Such a header normally denotes fitness, an error or metadata, but the column holds allele states, and
    genotypes would repeat without it. `cells` holds the text of the data rows of the columns with no
    configured role. If `has_fitness`, the fitness column is configured; otherwise the result is empty unless
    another column could hold the fitness.
    """
    reserved_names = [
        name
        for name in cells
        if any(
            pattern.fullmatch(name.lower())
            for pattern in (_ERROR_HEADER_PATTERN, _METADATA_HEADER_PATTERN, _FITNESS_HEADER_PATTERN)
        )
    ]
    loci = [
        name
        for name in reserved_names
        if not re.match("rep|note|.*fitness", name.lower()) and _is_state_column(cells[name])
    ]
    if not loci:
        return []
    measurement_columns = [name for name in cells if name not in loci and not _is_state_column(cells[name])]
    other_loci = [name for name in cells if name not in (*reserved_names, *measurement_columns)]
    are_loci_required = (
        other_loci and (has_fitness or measurement_columns) and cells[other_loci].duplicated().any()
    )
    return loci if are_loci_required else []


def _is_state_column(column: pd.Series) -> bool:
    """Return whether `column` holds two or more allele states: presence markers or single letters."""
    states = [state.lower() for state in column.unique()]
    copy_counts = {COPY_COUNT_BY_STATE.get(state) for state in states}
    return len(states) > 1 and (
        (0 in copy_counts and None not in copy_counts)
        or all(len(state) == 1 and state.isalpha() for state in states)
    )


def _is_row_index(column: pd.Series) -> bool:
    """Return whether `column` holds row numbers, as the unnamed first column from R or pandas does."""
    return bool(
        column.is_unique and column.str.fullmatch(r"0|[1-9]\d*").all() and column.str.contains("[2-9]").any()
    )


def _has_fractions(column: pd.Series) -> bool:
    """Return whether any text cell of `column` is a finite, non-integer number."""
    return bool((np.nan_to_num(parse_floats(column), posinf=0, neginf=0) % 1).any())


def _is_numbered_sequence(names: Sequence[str]) -> bool:
    """Return whether `names` are numbered from 1, as in rep1, rep2, but not fitness_25C, fitness_37C.

    `names` are column names in any order. The result is false for fewer than two.
    """
    stems = {
        name.removesuffix(str(number))
        for number, name in enumerate(sorted(names, key=lambda name: (len(name), name)), 1)
    }
    return len(names) > 1 and len(stems) == 1


def _infer_genotype_columns(cells: pd.DataFrame) -> list[str]:
    """Return the names of the genotype columns in `cells`, the table's text without its fitness columns.

    They are the two allele columns of a diploid, or one column for each locus, or one column of genotypes.
    """
    names = list(cells.columns)
    if not names:
        raise InputError("has no genotype column. Name it with columns.genotype=NAME.")
    allele_columns = [name for name in names if _ALLELE_HEADER_PATTERN.fullmatch(name.lower())]
    if is_allele_column_pair(cells[allele_columns]):
        return allele_columns
    name_column = find_genotype_name_columns(cells)[:1]
    state_counts = {name: cells[name].nunique() for name in names if name not in name_column}
    # A third state may be a heterozygote or a typing error; either way the column is a locus.
    loci = [name for name, count in state_counts.items() if 2 <= count <= 3]
    if name_column:
        return (
            loci
            if len(loci) > 1 and cells[loci].duplicated().equals(cells[name_column].duplicated())
            else name_column
        )
    if len(loci) < 2 or cells[loci].duplicated().any():
        # Alleles repeat across rows, unlike strain names, and have no fractions, unlike measurements.
        loci = [
            name
            for name, count in state_counts.items()
            if name in loci
            or (3 < count <= len(cells) / 2 and not _has_fractions(cells[name][:_SAMPLE_ROW_COUNT]))
        ]
    if len(loci) > 1:
        return loci
    # A column of remarks is mostly blank, whereas at most the wild type's genotype is.
    candidates = [name for name in names if state_counts[name] > 1 and (cells[name] == "").mean() <= 0.5]
    return (candidates or names)[:1]
