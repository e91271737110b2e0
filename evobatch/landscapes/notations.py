"""Parse genotypes in each supported notation: locus columns, digits, sequences and mutation lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evobatch.errors import InputError, format_truncated_list
from evobatch.landscapes.genotypes import (
    MUTATION_SEPARATORS,
    WILD_TYPE_NAMES,
    AlleleCodes,
    GenotypeTable,
    Locus,
    choose_state_separator,
    match_case,
    parse_mutation_list,
    split_states,
)

MAX_ALLELES = 1000
MAX_GENOTYPE_CELLS = 100_000_000
# The values of a locus column that need no `ancestor` to be understood, as copies of the mutation.
COPY_COUNT_BY_STATE = {
    **dict.fromkeys(["0", "0.0", "-1", "", "-", "false", "no", "absent", "wt"], 0),
    **dict.fromkeys(["1", "1.0", "+1", "+", "x", "true", "yes", "present", "mut"], 1),
    **dict.fromkeys(["2", "2.0"], 2),
}
# A change at a numbered site, as in A42G, gyrA_S83L, p.Ala2Gly or c.76A>T. The group is the site.
SUBSTITUTION_PATTERN = re.compile(
    r"((?:.*[._+-])?(?:[A-Za-z*]{0,3}\d+[ACGTUacgtu]>|[A-Za-z*]{0,3}\d+))[A-Za-z*-]{1,3}"
)


def parse_locus_columns(cells: pd.DataFrame, ancestor: Sequence[str], ploidy: int | None) -> GenotypeTable:
    """Parse a table that has one column per locus.

    Parameters
    ----------
    cells : DataFrame of str, shape (rows, loci)
        Allele states, with locus names as the columns and the file's row numbers as the index.
    ancestor : sequence of str
        The ancestral state of each locus, or one string of them all.
        It may be empty if the states are digits or in `COPY_COUNT_BY_STATE`.
    ploidy : int or None
        The `population.ploidy` setting, or None if unset. Digits number alleles if it is 1, or if it is None
        and several rows have a digit above 2. Otherwise they count copies of the derived allele.

    Returns
    -------
    GenotypeTable
        The loci, and the genotype of each row as allele codes, shape (rows, loci), with 0 for ancestral.
    """
    allele_codes = _allocate_allele_codes(*cells.shape)
    ancestral = split_states(ancestor, cells.shape[1])
    if ancestral and len(ancestral) != cells.shape[1]:
        raise InputError(
            f"ancestor={','.join(ancestor)} gives {len(ancestral)} states, "
            f"but the table has {cells.shape[1]} loci."
        )
    columns = [pd.factorize(cells[name], sort=True) for name in cells]
    if ancestral:
        ancestral = [*map(match_case, ancestral, (states for _, states in columns), strict=True)]
    if ancestral and "." not in ancestral and any("." in states for _, states in columns):
        all_states = cells.to_numpy(object)
        all_states = _expand_dots(all_states, np.array(ancestral, object), all_states == ".", cells.index)
        columns = [pd.factorize(column, sort=True) for column in all_states.T]
    if not ancestral and all(state.isdecimal() for _, states in columns for state in states):
        above_two_counts = sum(
            np.array([int(state[:9]) > 2 for state in states])[state_indices]
            for state_indices, states in columns
        )
        ancestral = ["0"] * len(columns) if _is_allele_numbering(above_two_counts, ploidy) else []
    loci = []
    for locus, (name, (state_indices, unique_states)) in enumerate(zip(cells, columns, strict=True)):
        states = list(unique_states)
        if "" in states and len(states) > 2:
            raise InputError(f"row {cells.index[cells[name] == ''][0]} has no allele at locus {name}.")
        if ancestral and ancestral[locus] in states:
            states, allele_codes[:, locus] = _recode_ancestral_first(
                state_indices, states, ancestral[locus], str(name)
            )
        elif not ancestral and all(state.lower() in COPY_COUNT_BY_STATE for state in states):
            allele_codes[:, locus] = np.array([COPY_COUNT_BY_STATE[state.lower()] for state in states])[
                state_indices
            ]
            state_by_copy_count = {COPY_COUNT_BY_STATE[state.lower()]: state or "-" for state in states}
            states = [state_by_copy_count.get(0, "0"), state_by_copy_count.get(1, "1")]
        elif (
            not ancestral
            and len(states) > 2
            and sum(state.lower() not in COPY_COUNT_BY_STATE for state in states) == 1
        ):
            invalid_state = next(state for state in states if state.lower() not in COPY_COUNT_BY_STATE)
            raise InputError(
                f"row {cells.index[cells[name] == invalid_state][0]}: locus {name} "
                f"has {invalid_state!r} beside other states "
                f"({format_truncated_list(states)}). Correct it or, if it is an allele, "
                "set 'ancestor=[STATE,STATE,...]'."
            )
        else:
            raise InputError(
                f"locus {name} has the states {format_truncated_list(states)}. "
                "Say which is ancestral at every locus with 'ancestor=[STATE,STATE,...]'."
            )
        loci.append(Locus.from_states(str(name), states))
    if not ancestral and allele_codes.max() > 1:
        return _build_dosage_table(
            loci, allele_codes, _format_genotype_names(allele_codes, [("0", "1", "2")] * len(loci), "")
        )
    names = _format_genotype_names(
        allele_codes, [locus.states for locus in loci], choose_state_separator(loci)
    )
    return GenotypeTable(tuple(loci), allele_codes, allele_codes, names, "columns")


def parse_genotype_column(cells: pd.Series, ancestor: Sequence[str], ploidy: int | None) -> GenotypeTable:
    """Parse a column of digit strings, sequences or mutation lists, or of pairs of them joined by a slash.

    `cells` holds the text, indexed by the file's row numbers. `ancestor` is the setting that names the
    ancestral genotype, and may be empty. `ploidy` (None if unset) is 1 if digits number alleles and 2 if they
    count copies of the derived allele; None infers which. Returns the loci, and the genotype of each row as
    allele codes, shape (rows, loci), with 0 for ancestral.
    """
    texts = cells.tolist()
    # Only in a diploid table does the wild type have a slash too; elsewhere a slash joins mutations.
    if all(cell.count("/") == 1 for cell in texts):
        alleles = cells.str.split("/", expand=True)
        return parse_allele_columns(alleles[0].str.strip(), alleles[1].str.strip(), ancestor)
    # Users add these characters to stop a spreadsheet from converting a bit string to a number.
    if set(characters := "".join(set("".join(texts)))) & set("'=\""):
        texts = [cell.lstrip("'=\"").rstrip("'\"") for cell in texts]
        characters = "".join(set("".join(texts)))
    length_counts, ancestral = Counter(map(len, texts)), "".join(ancestor)
    if 0 not in length_counts and characters.isdecimal() and characters.isascii():
        return _parse_digit_strings(texts, cells.index, ancestral, ploidy)
    modal_length, modal_count = length_counts.most_common(1)[0]
    example_text = next(text for text in texts if len(text) == modal_length)
    if not MUTATION_SEPARATORS.search(characters) and not SUBSTITUTION_PATTERN.fullmatch(example_text):
        # WT is also a sequence, of tryptophan and threonine.
        is_ancestor_sequence = len(ancestral) == modal_length and ancestral.lower() not in WILD_TYPE_NAMES
        if len(length_counts) == 1 and (is_ancestor_sequence or not _has_wild_type(texts)):
            return _parse_sequences(texts, cells.index, ancestral)
        if is_ancestor_sequence and 2 * modal_count > len(texts):
            invalid_index = next(index for index, text in enumerate(texts) if len(text) != modal_length)
            raise InputError(
                f"row {cells.index[invalid_index]}: {texts[invalid_index]!r} "
                f"has {len(texts[invalid_index])} letters and the ancestor has "
                f"{modal_length}. Align the sequences, with - for a gap."
            )
    _reject_malformed_bit_strings(texts, cells.index)
    return _parse_mutation_lists(texts, cells.index, ancestor)


def parse_allele_columns(first: pd.Series, second: pd.Series, ancestor: Sequence[str]) -> GenotypeTable:
    """Return the diploid genotypes whose alleles are the text columns `first` and `second`.

    Each cell is one haplotype, as digits, a sequence or a mutation list. Both are indexed by the file's row
    numbers. `ancestor` is the setting that names the ancestral allele, and may be empty. The result has
    allele codes of shape (rows, loci) for each column, with 0 for ancestral, and names of the form
    first/second.
    """
    haplotypes, row_count = parse_genotype_column(pd.concat([first, second]), ancestor, None), len(first)
    if haplotypes.notation == "dosage" or haplotypes.is_paired:
        raise InputError("an allele must be written with 0 and 1 only, or as a list of mutations.")
    names = haplotypes.names[:row_count] + "/" + haplotypes.names[row_count:]
    return replace(
        haplotypes,
        first_alleles=haplotypes.first_alleles[:row_count],
        second_alleles=haplotypes.first_alleles[row_count:],
        names=names,
        is_paired=True,
    )


def _allocate_allele_codes(row_count: int, locus_count: int) -> AlleleCodes:
    """Return zeroed allele codes of shape (`row_count`, `locus_count`), after checking the size limits."""
    if not locus_count:
        raise InputError("has only one genotype.")
    if row_count * locus_count > MAX_GENOTYPE_CELLS:
        raise InputError(
            f"has {row_count:,} rows and {locus_count:,} loci; "
            f"the limit on their product is {MAX_GENOTYPE_CELLS:,}."
        )
    return np.zeros((row_count, locus_count), np.uint16, order="F")


def _has_wild_type(texts: list[str]) -> bool:
    """Return whether any of `texts` is a name for the wild type."""
    return not WILD_TYPE_NAMES.isdisjoint(map(str.lower, texts))


def _is_allele_numbering(above_two: Any, ploidy: int | None) -> bool:
    """Return whether digits number alleles, rather than count copies, given the `ploidy` setting.

    `ploidy` is None if unset. `above_two`, shape (rows,), is nonzero for each row with a digit above 2. The
    result is true if `ploidy` is 1, or if it is None and there are several such rows; a single one may be a
    typing error.
    """
    return ploidy == 1 or (ploidy is None and int(np.count_nonzero(above_two)) > 1)


def _recode_ancestral_first(
    codes: NDArray[Any], states: list[str], ancestral: str, locus_name: str
) -> tuple[list[str], NDArray[Any]]:
    """Return `states` with `ancestral` first, and the indices `codes` remapped to that order.

    `codes`, shape (rows,), indexes `states`, the alleles of one locus. The remapped codes have the same
    shape. `ancestral` is the ancestral allele, which is added if `states` lacks it. `locus_name` is cited in
    the `InputError` for too many alleles.
    """
    ordered_states = [ancestral, *(state for state in states if state != ancestral)]
    _check_allele_count(locus_name, len(ordered_states))
    return ordered_states, np.array([ordered_states.index(state) for state in states])[codes]


def _check_allele_count(locus_name: str, allele_count: int) -> None:
    """Raise `InputError` if the `allele_count` of the locus `locus_name` exceeds `MAX_ALLELES`."""
    if allele_count > MAX_ALLELES:
        raise InputError(f"locus {locus_name} has {allele_count:,} alleles; the limit is {MAX_ALLELES:,}.")


def _format_genotype_names(
    codes: AlleleCodes, states: Sequence[Sequence[str]], separator: str
) -> NDArray[np.object_]:
    """Return a name for each row of `codes`: its entry in each locus's `states`, joined by `separator`.

    `codes` has shape (rows, loci), and `codes[row, locus]` indexes `states[locus]`. The result has shape
    (rows,).
    """
    columns = (
        np.array(locus_states, object)[column].tolist()
        for locus_states, column in zip(states, codes.T, strict=True)
    )
    return np.array(list(map(separator.join, zip(*columns, strict=True))), object)


def _build_dosage_table(
    loci: Sequence[Locus], copy_counts: AlleleCodes, names: NDArray[np.object_]
) -> GenotypeTable:
    """Return the unphased diploid table for `copy_counts` (0, 1 or 2), shape (rows, loci).

    `copy_counts` counts the derived allele at each of `loci`, and `names`, shape (rows,), holds each
    genotype's text. The result's `first_alleles` is 1 where there is at least one copy, and its
    `second_alleles` where there are two.
    """
    first, second = ((copy_counts > threshold).astype(np.uint16) for threshold in (0, 1))
    return GenotypeTable(tuple(loci), first, second, names, "dosage")


def _to_code_points(texts: list[str]) -> NDArray[np.uint32]:
    """Return the Unicode code points of the equally long `texts`, shape (texts, characters)."""
    return np.array(texts).view(np.uint32).reshape(len(texts), -1)


def _reject_malformed_bit_strings(texts: list[str], row_numbers: pd.Index) -> None:
    """Raise `InputError`, citing one of `row_numbers`, if most but not all `texts` are bit strings.

    `row_numbers` holds the file's row number of each text.
    """
    invalid_indices = [index for index, text in enumerate(texts) if not text or text.strip("01")]
    if invalid_indices and 2 * len(invalid_indices) < len(texts):
        raise InputError(
            f"row {row_numbers[invalid_indices[0]]}: {texts[invalid_indices[0]]!r} "
            "is not a string of 0 and 1, as most are."
        )


def _parse_digit_strings(
    texts: list[str], row_numbers: pd.Index, ancestor: str, ploidy: int | None
) -> GenotypeTable:
    """Return the genotypes of the digit strings `texts`: bits, allele numbers or diploid copy counts.

    `row_numbers` holds the file's row number of each text, for error messages. `ancestor` is the ancestral
    digit string, or "" for all zeros. `ploidy` is 1 if digits above 1 number alleles and 2 if they count
    copies; None infers which. The result has one row per text and one locus per digit.
    """
    lengths = np.fromiter(map(len, texts), int)
    locus_count = int(lengths.max())
    needs_padding = bool(lengths.min() < locus_count)
    if needs_padding and any(text[0] == "0" and len(text) > 1 for text in texts):
        modal_length = int(np.bincount(lengths).argmax())
        invalid_index = int(np.argmax(lengths != modal_length))
        raise InputError(
            f"row {row_numbers[invalid_index]}: genotype {texts[invalid_index]} "
            f"has {lengths[invalid_index]} digits and most have {modal_length}. "
            "Give every genotype one digit per locus."
        )
    digits = _allocate_allele_codes(len(texts), locus_count)
    # If no text has a leading zero, a spreadsheet has stripped them, and they can be restored.
    texts = [text.zfill(locus_count) for text in texts] if needs_padding else texts
    digits[:] = _to_code_points(texts) - ord("0")
    names, max_digits = np.array(texts, object), digits.max(axis=1)
    # Padded digits above 2 are more likely the genotypes' serial numbers.
    is_allele_numbering = _is_allele_numbering((max_digits > 2) & (not needs_padding), ploidy) or (
        ancestor and ploidy is None
    )
    if max_digits.max() > 1 and not is_allele_numbering:
        if max_digits.max() > 2:
            invalid_index = int(np.argmax(max_digits > 2))
            raise InputError(
                f"row {row_numbers[invalid_index]}: {texts[invalid_index]!r} is not a string of 0 and 1. "
                "Correct it or, if the digits number each locus's alleles, set population.ploidy=1."
            )
        if ancestor:
            raise InputError(
                f"ancestor={ancestor} is not allowed: with genotypes that count copies (0, 1, 2), "
                "the ancestor is always all 0."
            )
        loci = [Locus.from_states(f"m{locus + 1}", "01") for locus in range(locus_count)]
        return replace(_build_dosage_table(loci, digits, names), is_zero_padded=needs_padding)
    ancestral_digits = ancestor.zfill(locus_count)
    if len(ancestral_digits) != locus_count or not ancestral_digits.isdecimal():
        raise InputError(f"ancestor={ancestor} is not a string of {locus_count} digits.")
    loci = []
    for locus, column in enumerate(digits.T):
        is_observed = np.bincount(column, minlength=2) > 0
        is_observed[:2] |= max_digits.max() <= 1
        observed_states = list(map(str, np.flatnonzero(is_observed)))
        states, column[:] = _recode_ancestral_first(
            (np.cumsum(is_observed) - 1)[column], observed_states, ancestral_digits[locus], ""
        )
        loci.append(Locus.from_states(f"m{locus + 1}", states, locus))
    return GenotypeTable(
        tuple(loci), digits, digits, names, "letters", ancestral_digits, is_zero_padded=needs_padding
    )


def _expand_dots(
    states: NDArray[Any], ancestral: NDArray[Any], is_dot: NDArray[np.bool_], row_numbers: pd.Index
) -> NDArray[Any]:
    """Return `states`, shape (rows, loci), with the `ancestral` state, shape (loci,), wherever `is_dot`.

    `is_dot` has the shape of `states`. Raises `InputError`, citing one of the file's `row_numbers`, if a
    mutant spells out an ancestral state, because the dots may then be gaps or repeat another genotype.
    """
    is_ancestral = states == ancestral
    if len(mixed_rows := np.flatnonzero(is_ancestral.any(axis=1) & ~is_ancestral.all(axis=1))):
        raise InputError(
            f"row {row_numbers[is_dot.any(axis=1)][0]} has a dot, which should stand for the letter of "
            f"`ancestor`, but row {row_numbers[mixed_rows[0]]} spells out such a letter. Set `ancestor` to "
            "the genotype that the dots repeat, or spell out every letter, with - for a gap."
        )
    return np.where(is_dot, ancestral, states)


def _parse_sequences(texts: list[str], row_numbers: pd.Index, ancestor: str) -> GenotypeTable:
    """Return the genotypes of the aligned `texts`, with a locus wherever any differs from `ancestor`.

    `ancestor` is the ancestral sequence; `InputError` is raised if its length differs. `row_numbers` holds
    the file's row number of each text, for error messages.
    """
    if len(ancestor) != len(texts[0]):
        _reject_malformed_bit_strings(texts, row_numbers)
        problem = f"ancestor={ancestor} does not have their length" if ancestor else "none is the ancestor"
        raise InputError(
            f"the genotypes are sequences of {len(texts[0])} letters, and {problem}. Give the ancestral one "
            f"with ancestor=SEQUENCE; the first row has {texts[0][:60]}."
        )
    code_points = _to_code_points(texts)
    if (letters := "".join(set("".join(texts)))).islower() or letters.isupper():
        ancestor = ancestor.lower() if letters.islower() else ancestor.upper()
    if "." in ancestor:
        raise InputError(f"ancestor={ancestor} has a dot. Spell out its letters, and write - for a gap.")
    if "." in letters:
        code_points = _expand_dots(
            code_points, _to_code_points([ancestor])[0], code_points == ord("."), row_numbers
        )
    variable_positions = np.flatnonzero((code_points != _to_code_points([ancestor])).any(axis=0)).tolist()
    codes, loci = _allocate_allele_codes(len(texts), len(variable_positions)), []
    for locus, position in enumerate(variable_positions):
        state_indices, unique_code_points = pd.factorize(code_points[:, position], sort=True)
        site = f"{ancestor[position]}{position + 1}"
        states, codes[:, locus] = _recode_ancestral_first(
            state_indices, list(map(chr, unique_code_points)), ancestor[position], site
        )
        loci.append(Locus(site, tuple(states), tuple(site + state for state in states[1:]), position))
    return GenotypeTable(tuple(loci), codes, codes, np.array(texts, object), "letters", ancestor)


def _parse_mutation_lists(texts: list[str], row_numbers: pd.Index, ancestor: Sequence[str]) -> GenotypeTable:
    """Return the genotypes of the mutation lists `texts`, with allele codes relative to `ancestor`.

    `ancestor` holds the ancestral genotype's mutations or another name for the wild type, and is empty for
    the wild type. `row_numbers` holds the file's row number of each text, for error messages.
    """
    for row_number, text in zip(row_numbers, texts, strict=True):
        if "];[" in text:
            raise InputError(
                f"row {row_number}: {text!r} is HGVS for two alleles. Write a diploid genotype as "
                "ALLELE/ALLELE, or in the columns allele1 and allele2."
            )
    mutation_lists = list(map(parse_mutation_list, texts))
    ancestral = parse_mutation_list("+".join(ancestor))
    mutation_counts = Counter(chain.from_iterable(mutation_lists))
    # `ancestor` is a genotype of the table, or else another name for the wild type.
    if ancestral and all(mutation_lists):
        ancestor_rows = [
            index for index, text in enumerate(texts) if text.lower() == "".join(ancestor).lower()
        ]
        if all(
            mutation_counts[name] == len(ancestor_rows)
            for index in ancestor_rows
            for name in mutation_lists[index]
        ) and (ancestor_rows or mutation_counts[ancestral[0]] == 0):
            ancestral = []
            for row in ancestor_rows:
                mutation_lists[row] = []
    name_indices, unique_names = pd.factorize(np.array(list(chain.from_iterable(mutation_lists)), object))
    row_indices = np.repeat(np.arange(len(mutation_lists)), list(map(len, mutation_lists)))
    if unknown := [name for name in ancestral if name not in mutation_counts]:
        raise InputError(
            f"ancestor: no genotype has {unknown[0]}. Leave ancestor out to start at the wild type."
        )
    sites = _group_mutations_by_site(list(unique_names), name_indices, row_indices, row_numbers)
    codes, loci = _allocate_allele_codes(len(texts), len(sites)), []
    locus_and_code_by_name: dict[str, tuple[int, int]] = {}
    wild_type_codes = np.zeros(len(sites), np.uint16)
    for locus, (site, names) in enumerate(sites.items()):
        ancestral_state = next((name for name in names if name in ancestral), "")
        states = [ancestral_state, *(state for state in ["", *names] if state != ancestral_state)]
        _check_allele_count(site, len(states))
        mutation_names = [
            f"{ancestral_state}>{state or 'wt'}" if ancestral_state else state for state in states[1:]
        ]
        loci.append(Locus(site, tuple(states), tuple(mutation_names)))
        locus_and_code_by_name |= {state: (locus, code) for code, state in enumerate(states)}
        wild_type_codes[locus] = states.index("")
    codes[:] = wild_type_codes
    locus_by_name, code_by_name = np.array([locus_and_code_by_name[name] for name in unique_names]).T
    codes[row_indices, locus_by_name[name_indices]] = code_by_name[name_indices]
    return GenotypeTable(
        tuple(loci), codes, codes, np.array([text or "wt" for text in texts], object), "names"
    )


def _group_mutations_by_site(
    names: list[str], name_indices: NDArray[Any], row_indices: NDArray[Any], row_numbers: pd.Index
) -> dict[str, list[str]]:
    """Return the mutation `names` of each site. A42G and A42T share a site, unless a row has both.

    The keys are site names, such as A42, in order of position; a mutation with no site is keyed by its name
    and a trailing space. `names` are distinct. `name_indices` and `row_indices`, shape (occurrences,), give
    each occurrence of a mutation as an index into `names` and into `row_numbers`, the file's row numbers for
    error messages.
    """
    spellings: dict[str, str] = {}
    for name in names:
        if (
            SUBSTITUTION_PATTERN.fullmatch(name)
            and (first_spelling := spellings.setdefault(name.lower(), name)) != name
        ):
            raise InputError(f"has the mutations {first_spelling} and {name}. Spell one mutation in one way.")
    site_by_name = [
        match[1] if (match := SUBSTITUTION_PATTERN.fullmatch(name)) else f"{name} " for name in names
    ]
    occurrences = pd.DataFrame({"row": row_indices, "name": name_indices}).drop_duplicates()
    occurrences["site"] = pd.factorize(np.array(site_by_name, object))[0][occurrences["name"]]
    conflicts = occurrences[occurrences.duplicated(["row", "site"])].drop_duplicates("site")
    for row, name_index in zip(conflicts["row"], conflicts["name"], strict=True):
        if site_by_name.count(site_by_name[name_index]) > 2:
            raise InputError(
                f"row {row_numbers[row]} has two mutations at the site {site_by_name[name_index]}."
            )
        site_by_name[name_index] = f"{names[name_index]} "
    sites = defaultdict(list)
    # Sorted by position, as in E104K, so that the order of the rows does not matter.
    for name, site in sorted(
        zip(names, site_by_name, strict=True), key=lambda pair: _get_position_sort_key(pair[0])
    ):
        sites[site].append(name)
    return sites


def _get_position_sort_key(name: str) -> tuple[list[int], str]:
    """Return a sort key for the mutation `name`: the integers in it, then the name itself."""
    return [int(number) for number in re.findall(r"\d{1,12}", name)], name
