"""Parsing of branch labels from node names, support values and Newick comments."""

import re
from collections.abc import Iterator

from evobatch.phylo.labels import BACKGROUND_LABEL

BRANCH_MARKER, CLADE_MARKER = "#", "$"
BranchLabel = tuple[str, str]  # BRANCH_MARKER or CLADE_MARKER, and the label's name

LABEL_PATTERN = re.compile(r"(?P<marker>[#$])\s*+(?P<name>[\w.]*+)|\{\s*+(?P<braced>[^\W\d][^{},]*+|\d++)\}")
# PRANK names its internal nodes #1#, #2# and so on.
PRANK_NODE_NAME_REGEX = r"\#\d+\#(?!\d)"
_FOREGROUND_WORD_PATTERN = re.compile(r"foreground|fg|test", re.IGNORECASE)
_COMMENT_FIELD_PATTERN = re.compile(r"""(?:([^=,:"{]++)=)?("[^"]*+"|\{[^}]*+\}|[^,:]++)""")
_LABEL_BY_FLAG_VALUE = {
    "true": "1",
    "yes": "1",
    "false": "0",
    "no": "0",
    "none": "0",
    "na": "0",
    "background": "0",
}


def parse_labels(text: str) -> Iterator[BranchLabel]:
    """Yield the (marker, name) pair of each label in `text`, an internal node's name such as `95 #1`.

    The marker is "#" for a label of one branch, or "$" for a label of a whole clade. The example yields ("#",
    "1").
    """
    if _FOREGROUND_WORD_PATTERN.fullmatch(text.strip()):
        yield BRANCH_MARKER, text.strip()
    for match in LABEL_PATTERN.finditer(re.sub(rf"\A{PRANK_NODE_NAME_REGEX}", "", text)):
        name = match["name"]
        if match["braced"]:
            yield BRANCH_MARKER, match["braced"].strip()
        elif not re.fullmatch(r"\d*\.\d+(e\d*)?", name):  # PAML writes fitted ratios as #0.123
            yield match["marker"], (name.lstrip("0") or BACKGROUND_LABEL) if name.isdigit() else name or "1"


def parse_comment_labels(comment: str) -> Iterator[BranchLabel]:
    """Yield the (marker, name) pair of each label in the Newick `comment`.

    The accepted forms are FigTree's `[&label="#1"]`, `[&&NHX:mark=#1]` and plain `[#1]`. The marker is "#"
    for a label of one branch, or "$" for a label of a whole clade. Each example yields ("#", "1").
    """
    for key, raw_value in _COMMENT_FIELD_PATTERN.findall(comment.strip("[]&")):
        key, value = key.strip(" !&").lower(), raw_value.strip("\"' ")
        if re.search("colou?r|hilight", key) or re.fullmatch(r"#(-\d+|[0-9a-fA-F]{6,8})", value):
            continue
        # Unquoted braces hold a list, such as BEAST's set of states or SIMMAP's map.
        if raw_value.startswith("{") and not re.fullmatch("|label|name|mark", key):
            continue
        if re.fullmatch("mark|foreground|fg", key) and re.fullmatch(r"\w+", value):
            value = BRANCH_MARKER + _LABEL_BY_FLAG_VALUE.get(value.lower(), value)
        yield from parse_labels(value)
