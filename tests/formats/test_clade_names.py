from evobatch.formats.molecular.newick import derive_node_names, format_newick, parse_newick


def test_clade_names_are_in_node_order():
    tree = parse_newick("((a#1:1e-5,'b (x), it''s':2){fore, (ground)}:1,(c,(d,'e#1',f)#2):0.5,g{x}:1);")
    tips_by_node = [[tip] for tip in tree.tip_names]
    for children in tree.children[tree.tip_count :]:
        tips_by_node.append(
            sorted((tip for child in children for tip in tips_by_node[child]), key=tree.tip_names.index)
        )
    expected = [
        tips[0] if len(tips) == 1 else f"ancestor of {tips[0]} and {tips[-1]}" for tips in tips_by_node
    ]
    assert "ancestor of a and b (x), it's" in expected
    assert derive_node_names(format_newick(tree)) == expected
