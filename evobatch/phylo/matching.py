"""Matching of sequences to the tips of a tree and to the rows of a trait table."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from evobatch.errors import InputError, format_truncated_list
from evobatch.phylo.names import NameIndex, describe_missing_names, normalise_name
from evobatch.phylo.tree import Tree


@dataclass(frozen=True)
class NameMapping:
    """A user-defined mapping from sequence names to tip names, by lookup table or regular expression."""

    pattern: str | None = None
    table: Mapping[str, str] = field(default_factory=dict)  # tip name by normalised sequence name

    def __call__(self, name: str) -> str:
        """Return the tip name for the sequence `name`: from `table`, else from `pattern`, else unchanged."""
        if tip_name := self.table.get(normalise_name(name)) or self.table.get(
            normalise_name(name.split()[0])
        ):
            return tip_name
        match = re.search(self.pattern, name) if self.pattern else None
        return (match[1 if match.re.groups else 0] or "").strip() or name if match else name


@dataclass(frozen=True)
class TipMatch:
    """The assignment of an alignment's sequences to the tips of a tree, with messages for the user."""

    tree: Tree  # with tip numbers replaced by names
    tip_by_sequence: dict[str, str]
    name_by_tip_number: dict[str, str]  # empty unless the tips were numbered
    notes: list[str]
    problems: list[str]  # errors that do not prevent further validation


def has_numbered_tips(tree: Tree) -> bool:
    """Return whether the tip names of `tree` are exactly the numbers from 1 to its tip count."""
    return set(tree.tip_names) == {str(tip + 1) for tip in range(tree.tip_count)}


def match_tips(tree: Tree, sequence_names: Sequence[str], name_mapping: NameMapping) -> TipMatch:
    """Match each sequence to a tip of a tree.

    Raises `InputError` if tip numbers are used and there are not as many sequences as tips.

    Parameters
    ----------
    tree
        The tree. Tips that are numbered from 1 refer to the sequences in file order.
    sequence_names
        The names in the alignment, in file order.
    name_mapping
        The mapping that is applied to each sequence name before matching.

    Returns
    -------
    TipMatch
        The `tree` with any tip numbers replaced by names, and the tip name of each matched sequence name in
        `tip_by_sequence`. Unmatched and duplicate sequences are described in `problems`.
    """
    mapped_names = list(map(name_mapping, sequence_names))
    notes, problems, name_by_tip_number = [], [], {}
    name_index = NameIndex(tree.tip_names)
    if has_numbered_tips(tree) and not all(map(name_index.find, mapped_names)):
        if len(mapped_names) != tree.tip_count:
            raise InputError(
                f"has {len(mapped_names)} sequences, but the tree's tips are numbered 1 to {tree.tip_count}."
            )
        name_by_tip_number = {number: mapped_names[int(number) - 1] for number in tree.tip_names}
        tree = replace(tree, tip_names=tuple(name_by_tip_number.values()))
        name_index = NameIndex(tree.tip_names)

    tips = [name_index.find(name) or name_index.find(name.split()[0]) for name in mapped_names]
    # Match by prefix only if most names need it, so that a single subspecies never matches its species.
    if 2 * tips.count(None) > len(tips):
        tips = [
            tip or name_index.find_longest_prefix(name) for tip, name in zip(tips, mapped_names, strict=True)
        ]
        notes.append("Sequences were matched to the tips whose names they start with.")
    matched_tips = set(tips)
    unmatched_tips = [name for name in tree.tip_names if name not in matched_tips]
    if missing := [name for name, tip in zip(mapped_names, tips, strict=True) if tip is None]:
        problems.append(
            f"has sequences that are not in the tree: {describe_missing_names(missing, unmatched_tips)}. "
            + (
                f"Tips with no sequence: {format_truncated_list(unmatched_tips, max(20, len(missing)))}. "
                if unmatched_tips
                else ""
            )
            + "`name_pattern` or `name_table` can map names to tips."
        )
    sequences_by_tip = defaultdict(list)
    for name, tip in zip(sequence_names, tips, strict=True):
        sequences_by_tip[tip].append(name)
    problems += [
        f"has several sequences for the tip {tip}: {format_truncated_list(tip_sequences)}."
        for tip, tip_sequences in sequences_by_tip.items()
        if tip and len(tip_sequences) > 1
    ]
    if unmatched_tips:
        notes.append(
            f"Tips with no sequence were pruned from the tree: {format_truncated_list(unmatched_tips)}."
        )
    tip_by_sequence = {tip_sequences[0]: tip for tip, tip_sequences in sequences_by_tip.items() if tip}
    return TipMatch(tree, tip_by_sequence, name_by_tip_number, notes, problems)


def match_states(
    tip_by_sequence: Mapping[str, str],
    states_by_taxon: Mapping[str, tuple[str, ...]],
    unlisted_state: str | None,
) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """Look up the trait states of each tip.

    Parameters
    ----------
    tip_by_sequence
        The tip name of each sequence name.
    states_by_taxon
        The rows of the trait table, keyed by either tip names or sequence names. A row has one state per
        trait, with "" for unknown.
    unlisted_state
        The state of a tip that has no row. If None, such a tip raises `InputError`.

    Returns
    -------
    states_by_tip : dict
        Each tip's row of `states_by_taxon`, by tip name. A tip without a row gets `(unlisted_state,)`.
    notes : list of str
        A message for the user if rows were matched by prefix.
    """
    name_index = NameIndex(states_by_taxon)
    row_by_tip = {tip: name_index.find(tip) or name_index.find(name) for name, tip in tip_by_sequence.items()}
    notes = []
    if unlisted_state is None and 2 * list(row_by_tip.values()).count(None) > len(row_by_tip):
        row_by_tip = {tip: row or name_index.find_longest_prefix(tip) for tip, row in row_by_tip.items()}
        shared_rows = [row for row, count in Counter(row_by_tip.values()).items() if row and count > 1]
        notes.append(
            "Rows of the trait table were matched to the tips that start with their names"
            + (f": several tips share the row {format_truncated_list(shared_rows)}." if shared_rows else ".")
        )
    missing = [tip for tip, row in row_by_tip.items() if row is None]
    if missing and unlisted_state is None:
        matched_rows = set(row_by_tip.values())
        unmatched_rows = [name for name in states_by_taxon if name not in matched_rows]
        raise InputError(
            f"has taxa that are not in the trait table: {describe_missing_names(missing, unmatched_rows)}. "
            + (
                f"Rows with no sequence: {format_truncated_list(unmatched_rows, max(20, len(missing)))}. "
                if unmatched_rows
                else ""
            )
            + "Give each taxon a row, with NA for an unknown state."
        )
    return {
        tip: states_by_taxon[row] if row else (unlisted_state or "",) for tip, row in row_by_tip.items()
    }, notes
