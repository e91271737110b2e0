"""A Newick parser and writer that support the branch labels of PAML and HyPhy.

Both are iterative, so the depth of a tree is not bounded by the recursion limit.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from evobatch.errors import InputError
from evobatch.formats.molecular.branch_labels import (
    BRANCH_MARKER,
    CLADE_MARKER,
    PRANK_NODE_NAME_REGEX,
    parse_comment_labels,
    parse_labels,
)
from evobatch.phylo.labels import BACKGROUND_LABEL
from evobatch.phylo.names import MAX_TAXA, check_taxon_names
from evobatch.phylo.tree import Tree, build_tree

_TOKEN_PATTERN = re.compile(
    rf"""\s*(?:
      (?<=\))(?P<node_name>{PRANK_NODE_NAME_REGEX})"""
    r"""
    | (?P<comment>\[[^\]]*\])
    | (?P<quoted>'(?:[^']|'')*+'|"[^"]*")
    | \{(?P<label>[^{}]*)\}
    | (?P<mark>[\#$](?:\s*+\d[\d.]*+)?+)(?:\s*+[@=]?\s*+\d[\d./]*+)?(?=\s*+(?:[,):;\[\#$']|\Z))
    | :\s*+(?P<length_comments>(?:\[[^\]]*\]\s*+)*+)(?P<length>[^\s(),:;\[{\#$]*)
    | (?P<symbol>[(),;])
    | (?P<word>[^\s(),:;\[\]{}'"][^\s(),:;\[\]{}\#$]*)
    )""",
    re.VERBOSE,
)
_NEEDS_QUOTES_PATTERN = re.compile(r"""[\s(),:;\[\]{}'"#$]""")
# Matches a parenthesis or a tip name in the output of `format_newick`, with any label and length after it.
_FORMATTED_TOKEN_PATTERN = re.compile(r"(\(|\)|'(?:[^']|'')*+'|[^(),:#{;]++)(?:\{[^}]*+\}|[#:][^(),]*+)*+")


@dataclass
class _Node:
    """A mutable node of a tree that is being parsed."""

    parent: int
    is_tip: bool = True
    name: str = ""
    length: float = math.nan
    labels: dict[str, str] = field(default_factory=dict)  # keyed by BRANCH_MARKER or CLADE_MARKER


def parse_newick(text: str) -> Tree:
    """Parse and return the tree at the start of the Newick `text`.

    Comments and internal node names are discarded, except for the branch labels that they contain."""
    return parse_newick_at(text, 0)[0]


def parse_newick_at(text: str, position: int) -> tuple[Tree, int]:
    """Parse the Newick tree at index `position` of `text`; return it and the index after its end."""
    nodes = [_Node(parent=-1)]
    node_index = 0

    def make_syntax_error(description: str) -> InputError:
        """Return an error with the `description` of a problem and the text around the current position."""
        line_number = text.count("\n", 0, position) + 1
        excerpt = text[max(0, position - 25) : position + 25].strip()
        return InputError(f"the tree {description} on line {line_number}, near {excerpt!r}.")

    while token := _TOKEN_PATTERN.match(text, position):
        node, symbol = nodes[node_index], token["symbol"]
        if symbol == "(" and not node.is_tip and node_index == 0:
            break  # the next tree follows, with no semicolon between
        if symbol == "(":
            if node.name or not node.is_tip or not math.isnan(node.length):
                raise make_syntax_error("lacks a comma or has a bracket inside a name")
            node.is_tip = False
        if symbol in ("(", ","):
            parent = node_index if symbol == "(" else node.parent
            if parent < 0:
                raise make_syntax_error("has a comma outside its brackets")
            if len(nodes) > 4 * MAX_TAXA:
                raise InputError(f"the tree is beyond the limit of {MAX_TAXA:,} tips.")
            node_index = len(nodes)
            nodes.append(_Node(parent=parent))
        elif symbol == ")":
            if node_index == 0:
                raise make_syntax_error("closes a bracket that was never opened")
            node_index = node.parent
        elif symbol is None and (problem := _apply_token(node, token)):
            raise make_syntax_error(problem)
        position = token.end()
        if symbol == ";":
            break
    else:
        if text[position:].strip():
            raise make_syntax_error("has an unmatched quotation mark or bracket")
    if node_index != 0:
        raise make_syntax_error("ends with a bracket still open")
    return _build_validated_tree(nodes), position


def _apply_token(node: _Node, token: re.Match[str]) -> str:
    """Store the name, length or labels of `token` in `node`; return an error description, or "" if valid.

    `token` is a match of `_TOKEN_PATTERN` in Newick text: a name, branch length, branch label or comment.
    `node` is the tree node that is being parsed, and is modified in place.
    """
    kind = token.lastgroup
    value = token[kind or 0]
    if kind == "quoted":
        value = value[1:-1].replace("''", "'")
    if kind == "label":
        if re.search(r",\s*[\d.]", value):
            return (
                "has a SIMMAP character map in place of a branch length. Save it as plain Newick, and label "
                "branches with #1. The map is"
            )
        labels = [(BRANCH_MARKER, value.strip())]
    elif kind in ("comment", "length"):
        comments = re.findall(r"\[[^\]]*\]", token["comment"] or token["length_comments"])
        # A comment that precedes a node does not describe its branch, so it is ignored.
        labels = [
            label
            for comment in comments
            for label in parse_comment_labels(comment)
            if node.name or not node.is_tip
        ]
    elif kind == "mark" or not node.is_tip or (kind == "quoted" and node.name and any(parse_labels(value))):
        labels, kind = list(parse_labels(value)), "mark"
    else:
        labels = []
    for marker, name in labels:
        if node.labels.setdefault(marker, name) != name:
            return f"gives one branch the labels {node.labels[marker]} and {name}"
    if kind == "length" and value.lower() not in ("", "nan", "-nan", "na"):
        try:
            length = float(value)
        except ValueError:
            length = math.nan
        if not math.isfinite(length):
            return f"has {value[:30]!r} for a branch length"
        node.length = max(length, 0.0)  # neighbour joining gives slightly negative lengths
    elif kind in ("word", "quoted"):
        if not math.isnan(node.length):
            return "lacks a comma"
        if len(node.name) > 1000:
            return "has a name of more than 1,000 characters"
        node.name += " " + value if token[0][0].isspace() and node.name else value
    return ""


def _build_validated_tree(nodes: list[_Node]) -> Tree:
    """Validate the tip names of the parsed `nodes` and return them as a `Tree`.

    `nodes` are in preorder, each with the list index of its parent (-1 for the root), its name, branch length
    and labels. Raises `InputError` for fewer than two tips, or for a missing or invalid tip name.
    """
    names = {node_index: node.name.strip() for node_index, node in enumerate(nodes) if node.is_tip}
    if len(names) < 2:
        raise InputError("holds no tree of two or more tips.")
    if not all(names.values()):
        raise InputError("the tree has a tip with no name; look for a doubled or a trailing comma.")
    # With a decimal comma, a:0,25 parses as a tip of length 0 and a sibling named 25.
    if not all(map(str.isdigit, names.values())) and any(
        name.isdigit() and math.isnan(nodes[tip].length) and nodes[tip - 1].length.is_integer()
        for tip, name in names.items()
    ):
        raise InputError("the tree seems to have decimal commas in its lengths. Write them with points.")
    check_taxon_names(list(names.values()), "tip")
    return build_tree(
        [node.parent for node in nodes], names, [node.length for node in nodes], _resolve_branch_labels(nodes)
    )


def _resolve_branch_labels(nodes: list[_Node]) -> list[str]:
    """Return the branch label of each of the parsed `nodes`, in the same order, with "" for none.

    `nodes` are in preorder, each with the list index of its parent (-1 for the root). A clade label ($1) is
    inherited by descendants, and a branch label (#1) overrides it; both are returned without the marker. The
    background label #0 is kept only below another label, because elsewhere it is redundant.
    """
    clade_labels, labels, has_labelled_ancestor = [""] * len(nodes), [""] * len(nodes), [False] * len(nodes)
    for node_index, node in enumerate(nodes):  # the root is first, and its parent -1 is still empty
        has_labelled_ancestor[node_index] = has_labelled_ancestor[node.parent] or bool(labels[node.parent])
        clade_labels[node_index] = node.labels.get(CLADE_MARKER, clade_labels[node.parent])
        label = node.labels.get(BRANCH_MARKER, clade_labels[node_index])
        labels[node_index] = label if label != BACKGROUND_LABEL or has_labelled_ancestor[node_index] else ""
    if labels[0] and labels[0] not in labels[1:]:
        raise InputError(f"the tree's label {labels[0]} is on its root, which has no branch.")
    return labels


def format_newick(tree: Tree, *, include_labels: bool = True, internal_node_names: Sequence[str] = ()) -> str:
    """Format a tree as Newick text, with branch lengths to ten significant digits.

    Parameters
    ----------
    tree
        The tree to format.
    include_labels
        Whether to write branch labels: numeric ones as `#1`, and others as `{label}`.
    internal_node_names
        One name per internal node, in node order, or empty to leave them unnamed.

    Returns
    -------
    str
        The text, ending with a semicolon.
    """
    first_tip = list(range(len(tree.parent_indices)))
    for node in range(tree.tip_count, len(tree.parent_indices)):
        first_tip[node] = min(first_tip[child] for child in tree.children[node])

    def format_suffix(node: int) -> str:
        """Return the label and branch length that follow the node with index `node`, or ";" for the root."""
        if node == tree.root_index:
            return ";"
        label = tree.branch_labels[node] if include_labels else ""
        label_text = f"#{label}" if re.fullmatch("0|[1-9][0-9]*", label) else f"{{{label}}}" if label else ""
        return (
            label_text
            if math.isnan(tree.branch_lengths[node])
            else f"{label_text}:{tree.branch_lengths[node]:.10g}"
        )

    pieces: list[str] = []
    stack: list[int | str] = [tree.root_index]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            pieces.append(item)
        elif item < tree.tip_count:
            name = tree.tip_names[item]
            quoted_name = "'" + name.replace("'", "''") + "'" if _NEEDS_QUOTES_PATTERN.search(name) else name
            pieces.append(quoted_name + format_suffix(item))
        else:
            stack.append(
                ")"
                + (internal_node_names[item - tree.tip_count] if internal_node_names else "")
                + format_suffix(item)
            )
            for child in sorted(tree.children[item], key=first_tip.__getitem__, reverse=True):
                stack += [child, ","]
            stack[-1] = "("
    return "".join(pieces)


def derive_node_names(newick: str) -> list[str]:
    """Return a name for each node of `newick`, which must be output of `format_newick`.

    The tips come first, from left to right, and then the internal nodes in postorder. An internal node is
    named after the first and last tip of its clade. No `Tree` is built, for speed, because a scan has one
    tree per gene.
    """
    tip_names: list[str] = []
    clade_names, first_tips = [], []
    for token in _FORMATTED_TOKEN_PATTERN.findall(newick):
        if token == "(":
            first_tips.append(len(tip_names))
        elif token == ")":
            clade_names.append(f"ancestor of {tip_names[first_tips.pop()]} and {tip_names[-1]}")
        else:
            tip_names.append(token[1:-1].replace("''", "'") if token[0] == "'" else token)
    return tip_names + clade_names
