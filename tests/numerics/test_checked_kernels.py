import os
import subprocess
import sys

import pytest

from tests.cli_helpers import PROJECT_ROOT

SCRIPT = """
import numpy as np
from evobatch.numerics.jit import jit_inline, jit_no_alloc
from evobatch.numerics.simd import load_vector, sum_vector

@jit_inline
def read_element(values, index):
    return values[index]

@jit_no_alloc
def read_through_callee(values, index):
    return read_element(values, index)

@jit_no_alloc
def read_vector(values, index):
    return sum_vector(load_vector(values, index))

values = np.ones(16)[:8]
for read, index in ((read_through_callee, 7), (read_through_callee, 8), (read_vector, 4), (read_vector, 5)):
    try:
        print(read(values, index))
    except IndexError:
        print("IndexError")
"""


@pytest.mark.slow
def test_the_switch_turns_a_read_out_of_bounds_into_an_error(tmp_path):
    (script := tmp_path / "reads.py").write_text(SCRIPT)
    variables = {"EVOBATCH_CHECK_KERNELS": "1", "EVOBATCH_CACHE": tmp_path, "PYTHONPATH": PROJECT_ROOT}
    output = subprocess.check_output([sys.executable, script], env=os.environ | variables, text=True)
    assert output.split() == ["1.0", "IndexError", "4.0", "IndexError"]
