from types import SimpleNamespace

from evobatch.batch.storage.block_concatenation import concatenate_blocks, read_block_files, write_block_files
from evobatch.study_interface import VariableSchema

STUDY = SimpleNamespace(
    row_dimensions=frozenset({"gene"}),
    variables={
        "gene": VariableSchema(("gene",), "str", ""),
        "model": VariableSchema(("model",), "str", ""),
        "score": VariableSchema(("gene", "model"), "float64", ""),
    },
)


def test_only_consecutive_blocks_with_equal_labels_and_variables_are_concatenated(tmp_path):
    blocks = [
        {"gene": ["a"], "model": ["m0", "m3"], "score": [[1, 2]]},
        {"gene": ["b"], "model": ["m0", "m3"], "score": [[3, 4]]},
        {"gene": ["c"], "model": ["m3", "m0"], "score": [[5, 6]]},
        {"gene": ["d"]},
    ]
    loaded_blocks = read_block_files(write_block_files(concatenate_blocks(STUDY, blocks), tmp_path))
    concatenated_block = {"gene": ["a", "b"], "model": ["m0", "m3"], "score": [[1, 2], [3, 4]]}
    assert [{name: values.tolist() for name, values in block.items()} for block in loaded_blocks] == [
        concatenated_block,
        *blocks[2:],
    ]
