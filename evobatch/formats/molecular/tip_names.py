"""Separation of tip names from what programs append to them. The names of the sequences decide."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from evobatch.formats.molecular.branch_labels import BRANCH_MARKER, LABEL_PATTERN, parse_labels
from evobatch.phylo.names import NameIndex
from evobatch.phylo.tree import Tree

# Receives a tip's text with and without an apparent suffix, such as "a #1" and "a". Returns True if a
# sequence has the first name, False if one has only the second, and None if neither is known.
NameTest = Callable[[str, str], bool | None]

_LABELLED_NAME_PATTERN = re.compile(rf"(?P<stem>.+?)[\s_]*+(?P<label>{LABEL_PATTERN.pattern})")
# Comments and quoted names are matched only so that their contents are skipped.
_UNQUOTED_TIP_PATTERN = re.compile(
    r"""\[[^\]]*+\]|'[^'\n]*+'|(?<=[(,])\s*+(?P<tip>[^\s(),:;\[\]{}'"#$]++[#$][^\s(),:;\[\]{}'"]*+)"""
)
_OPEN_TREE_ID_PATTERN = re.compile(r"(?<=.)[_ ]ott\d+$")


def build_name_test(names: Collection[str]) -> NameTest:
    """Return the `NameTest` for the sequence `names`, in which a description may follow the first word."""
    index = NameIndex([*names, *(name.split()[0] for name in names if name.strip())])
    return lambda full_name, stem: True if index.find(full_name) else False if index.find(stem) else None


def quote_marked_names(text: str, is_name: NameTest) -> tuple[str, set[str]]:
    """Quote the tips of the Newick or NEXUS `text` whose # or $ is part of their name, as in 4321_1#1.

    `is_name` tests a name against the sequences. Where some tip has such a name, so has a tip with no
    sequence. Returns the new text, and the names that were quoted.
    """
    if "#" not in text and "$" not in text:
        return text, set()
    name_by_tip: dict[str, str] = {}
    unknown_tips = []
    for tip in filter(None, _UNQUOTED_TIP_PATTERN.findall(text)):
        # From the whole text to the part before the first marker; a label may follow the name.
        prefixes = [tip, *reversed([tip[: marker.start()] for marker in re.finditer("[#$]", tip[:1000])])]
        results = [is_name(prefix, prefixes[-1]) for prefix in prefixes[:-1]]
        if any(results):
            name_by_tip[tip] = prefixes[results.index(True)]
        elif False not in results:
            unknown_tips.append(tip)
    if not name_by_tip:
        return text, set()
    name_by_tip |= {tip: tip for tip in unknown_tips}

    def quote_name(match: re.Match[str]) -> str:
        """Return the text of `match`, a tip, comment or quoted name, with the name of a marked tip quoted."""
        name = name_by_tip.get(match["tip"])
        return match[0].replace(name, f"'{name}'", 1) if name else match[0]

    return _UNQUOTED_TIP_PATTERN.sub(quote_name, text), set(name_by_tip.values())


def extract_tip_labels(tree: Tree, is_name: NameTest, full_names: Collection[str]) -> Tree:
    """Return `tree` with labels moved from tip names to branches; tree editors save such tips as 'name #1'.

    A tip is left unchanged if it is among `full_names`, if `is_name` finds that a sequence has its full
    name, or if its name would not be unique without the label.
    """
    match_by_tip = {
        tip: match
        for tip, name in enumerate(tree.tip_names)
        if name not in full_names and (match := _LABELLED_NAME_PATTERN.fullmatch(name))
    }
    stem_counts = Counter([*tree.tip_names, *(match["stem"] for match in match_by_tip.values())])
    names, labels = list(tree.tip_names), list(tree.branch_labels)
    for tip, match in match_by_tip.items():
        if stem_counts[match["stem"]] == 1 and not is_name(match[0], match["stem"]):
            names[tip] = match["stem"]
            labels[tip] = next(parse_labels(match["label"]), (BRANCH_MARKER, labels[tip]))[1]
    return replace(tree, tip_names=tuple(names), branch_labels=tuple(labels))


def remove_open_tree_ids(tree: Tree, is_name: NameTest) -> tuple[Tree, tuple[str, ...]]:
    """Return `tree` without the Open Tree of Life ids of its tips, as in Bos_taurus_ott490099, and notes.

    The ids are removed only if `is_name` finds that the sequences lack them; there is then one note for the
    user. Homonyms, which only their ids distinguish, keep them.
    """
    stems = [_OPEN_TREE_ID_PATTERN.sub("", name) for name in tree.tip_names]
    pairs = list(zip(tree.tip_names, stems, strict=True))
    results = (is_name(name, stem) for name, stem in pairs if name != stem)
    if next((result for result in results if result is not None), True):
        return tree, ()
    stem_counts = Counter(stems)
    names = tuple(stem if stem_counts[stem] == 1 else name for name, stem in pairs)
    return replace(tree, tip_names=names), ("Tips were matched to sequences without their _ott ids.",)
