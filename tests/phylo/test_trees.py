import itertools
from dataclasses import replace

import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evobatch.errors import InputError
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.formats.molecular.sequence_files import parse_tree
from evobatch.phylo.labels import select_foreground
from evobatch.phylo.rooting import root_at_midpoint, root_on_branch, root_on_outgroup
from evobatch.phylo.trait.history import infer_states_from_labels


@st.composite
def newicks(draw):
    """Random trees with polytomies, support values and lengths that binary floats hold exactly."""
    lengths = st.integers(0, 40).map(lambda length: length / 8)
    clades = [f"t{tip}" for tip in range(draw(st.integers(3, 12)))]
    while len(clades) > 1:
        clades = draw(st.permutations(clades))
        size = draw(st.integers(2, 3))
        joined = ",".join(f"{clade}:{draw(lengths)}" for clade in clades[:size])
        clades = [f"({joined}){draw(st.sampled_from(['', '95', '0.8/100']))}", *clades[size:]]
    return clades[0] + ";"


def compute_tip_distances(newick):
    """Path lengths between tips, by DendroPy."""
    tree = dendropy.Tree.get(data=newick, schema="newick")
    matrix = tree.phylogenetic_distance_matrix()
    pairs = itertools.permutations(tree.taxon_namespace, 2)
    return {(first.label, second.label): matrix.distance(first, second) for first, second in pairs}


def find_splits(newick):
    """Return the set of bipartitions of `newick`, each a frozenset of two frozensets of tip names."""
    tree = dendropy.Tree.get(data=newick, schema="newick")
    all_taxa = frozenset(leaf.taxon.label for leaf in tree.leaf_nodes())
    sides = (frozenset(leaf.taxon.label for leaf in node.leaf_nodes()) for node in tree.nodes()[1:])
    return {frozenset([side, all_taxa - side]) for side in sides}


@given(newicks())
def test_reading_and_writing_agree_with_dendropy(newick):
    written = format_newick(parse_newick(newick))
    assert compute_tip_distances(written) == compute_tip_distances(newick)
    assert find_splits(written) == find_splits(newick)
    assert np.array_equal(parse_newick(written).parent_indices, parse_newick(newick).parent_indices)


@given(newicks(), st.data())
def test_rooting_keeps_splits_and_distances(newick, data):
    tree = parse_newick(newick)
    rooted = root_on_branch(tree, data.draw(st.integers(0, tree.branch_count - 1)))
    assert rooted.is_rooted
    assert (rooted.parent_indices[:-1] > np.arange(rooted.branch_count)).all()
    assert find_splits(format_newick(rooted)) == find_splits(newick)
    assert compute_tip_distances(format_newick(rooted)) == compute_tip_distances(newick)


@given(newicks(), st.data())
def test_pruning_keeps_distances(newick, data):
    tree = parse_newick(newick)
    keep = data.draw(st.sets(st.sampled_from(tree.tip_names), min_size=2))
    pruned = tree.prune(keep)
    assert all(len(children) > 1 for children in pruned.children[pruned.tip_count :])
    expected = {pair: length for pair, length in compute_tip_distances(newick).items() if keep >= set(pair)}
    assert compute_tip_distances(format_newick(pruned)) == expected


@given(newicks())
def test_the_midpoint_is_half_the_longest_path_from_the_farthest_tip(newick):
    if longest := max(compute_tip_distances(newick).values()):
        rooted = dendropy.Tree.get(
            data=format_newick(root_at_midpoint(parse_newick(newick))), schema="newick"
        )
        assert rooted.max_distance_from_root() == pytest.approx(longest / 2)


@given(
    st.lists(
        st.text("ab '\"():;,[]{}#$é_1", min_size=1).map(lambda name: f"x{name}x"), min_size=3, max_size=3
    )
)
def test_any_name_round_trips_through_newick(names):
    names = tuple(f"{name}{number}" for number, name in enumerate(names))
    tree = replace(parse_newick("(a,(b,c));"), tip_names=names)
    assert parse_newick(format_newick(tree)).tip_names == names


def test_a_deep_ladder_needs_no_recursion():
    newick = "(" * 4999 + "t0" + "".join(f",t{tip})" for tip in range(1, 5000)) + ";"
    tree = parse_newick(newick)
    assert format_newick(tree) == newick
    assert root_on_outgroup(tree, ["t0"]).prune(["t0", "t1", "t9"]).parent_indices.tolist() == [
        4,
        3,
        3,
        4,
        -1,
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("((a,b) #1, c #2 :1, d:2 #1);", "((a,b)#1,c#2:1,d#1:2);"),
        ("((a,(b,c#0))$1,(d,e)'#2');", "((a#1,(b#1,c#0)#1)#1,(d,e)#2);"),
        ("((a{T}:1,b{R}){T},c #0.25);", "((a{T}:1,b{R}){T},c);"),
        ("[&R] ((a[&&NHX:S=x]:1e-2,b:[&rate=1]2)99[x,(y]:1,c:-0.1):0.0", "((a:0.01,b:2):1,c:0);"),
        ("  3 1\n\n(piano forte,'it''s',Grevy's_zebra);  notes", "('piano forte','it''s','Grevy''s_zebra');"),
        ("((a:NaN,b:nan)1:0.5,c:NA);", "((a,b):0.5,c);"),
        ("[&U] ((a:1,b:1):2,(c:1,d:1):3);", "((a:1,b:1):5,c:1,d:1);"),
        ("#NEXUS\nbegin trees; tree t [&p=1] = [&U] (a,(b,c));end;", "(a,b,c);"),
        (
            "((a[&!color=#ff0000],b[&!color=#-16711])[&range={0.1,2},!hilight={2,0.1,#000000}],c);",
            "((a,b),c);",
        ),
        ("(('s #1','s #2'),c #1 @0.3);", "(('s #1','s #2'),c#1);"),
        ("# made on Monday (morning)\n(((a:1):2,\n b:65000000));", "(a:3,b:65000000);"),
        (
            "#NEXUS\nbegin trees; translate 1 a, 2 'b c', 3 d;\ntree x [&a=b] = [&R] ((1,2),3);end;",
            "((a,'b c'),d);",
        ),
    ],
)
def test_dialects(text, expected):
    assert format_newick(parse_tree(text)[0]) == expected


def test_further_trees_are_reported():
    assert parse_tree("(a,b,c);\n")[1] == ()
    assert "several trees" in parse_tree("(a,b,c);\n(a,c,b);\n")[1][0]
    assert "several trees" in parse_tree("one\t(a,b,c);\ntwo\t(a,c,b);\n")[1][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("((a,b),c;", "still open"),
        ("(a,b),c);", "comma outside"),
        ("(a,b,c));", "never opened"),
        ("((a,b)(c,d));", "lacks a comma"),
        ("(a:1 b:2,c);", "lacks a comma"),
        ("(a,b,);", "no name"),
        ("(a:0,5,b:0,25);", "decimal comma"),
        ("(a:x,b);", "'x' for a branch length"),
        ("(a_b,a b,c);", "duplicate tip names: a_b"),
        ("((a,b)'#1 #2',c);", "labels 1 and 2"),
        ("((a,b),c)#1;", "on its root"),
        ("('a,b);", "unmatched"),
        (">a\nACG (gene)", "not a Newick or NEXUS tree"),
        pytest.param("(" + "a," * 100_000, "limit", id="huge"),
    ],
)
def test_errors_name_their_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_tree(text)


def test_an_outgroup_may_span_the_old_root_and_labels_stay_on_their_branches():
    tree = parse_newick("(a,b,(c,(d,e)#1));")
    assert format_newick(root_on_outgroup(tree, ["a", "b"])) == "((a,b),(c,(d,e)#1));"
    assert format_newick(root_on_outgroup(tree, ["e"])) == "((((a,b),c)#1,d),e);"


def test_a_non_monophyletic_outgroup_reports_the_conflicting_taxa():
    with pytest.raises(InputError, match=r"also has d\."):
        root_on_outgroup(parse_newick("(a,b,(c,(d,e)));"), ["c", "e"])


@pytest.mark.parametrize("wrapping", ["{}", "#NEXUS\nbegin trees; tree one = [&R] {} end;"])
@pytest.mark.parametrize(
    "label",
    [
        *['[&label="#1"]:1', ':[&!name="#1"]1', ":1[&&NHX:S=x:mark=#1]", ":1[&&NHX:mark= #1:B=9]", "[#1]"],
        *["[&foreground=true]", "[&&NHX:fg=1]", '[&support=95,label="{Foreground}"]', "[&label=Foreground]"],
        *[
            "'95 #1'",
            "#1 95",
            "95#1",
            "#1 @0.3",
            "#1 '@0.3'",
            "'{Foreground}'",
            "#",
            "#:1",
            "#fg",
            "Foreground",
        ],
    ],
)
def test_labels_are_found_wherever_programs_put_them(label, wrapping):
    tree = parse_tree(wrapping.format(f"((a,b){label},(c,d)95[&foreground=false]);"))[0]
    assert (
        format_newick(replace(select_foreground(tree, ()), branch_lengths=tree.branch_lengths * np.nan))
        == "((a,b)#1,(c,d));"
    )


def test_a_label_in_a_tips_name_is_a_label_unless_a_sequence_has_that_name():
    text = "(('a #1','b{Test}'),c);"
    assert format_newick(parse_tree(text)[0]) == "((a#1,b{Test}),c);"
    assert (
        format_newick(parse_tree(text, lambda full_name, _: full_name == "a #1")[0])
        == "(('a #1',b{Test}),c);"
    )


@pytest.mark.parametrize("other", ["#0", "#2"])
def test_a_branch_excluded_from_a_labelled_clade_stays_excluded_when_its_sister_is_pruned(other):
    tree = select_foreground(parse_newick(f"((a,(b,c{other}))$1,d);"), ["1"])
    assert format_newick(tree.prune(["a", "c", "d"])) == "((a#1,c#0)#1,d);"


def test_a_simulated_trait_reverts_at_zero():
    assert infer_states_from_labels(parse_newick("((a,(b,c)#0)#1,d#0);"))[:4].tolist() == [1, 0, 0, 0]


def test_a_background_label_is_never_the_default_foreground():
    tree = select_foreground(parse_newick("((a{Test},b{Reference}),c);"), ())
    assert format_newick(tree) == "((a#1,b),c);"
    with pytest.raises(InputError, match="foreground=LABEL"):
        select_foreground(parse_newick("((a,b{Background}),c);"), ())
