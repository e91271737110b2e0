"""Random number generators that are inlined into the kernels.

The bit generator is SFC64, as in NumPy, whose implementation costs an indirect call per draw in numba.
Every draw advances the state `rng` in place.
"""

import math

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.jit import jit_inline, jit_no_alloc
from evobatch.numerics.llvm_hints import mark_function_cold

RngState = NDArray[np.uint64]  # the four state words of SFC64

_LAYER_COUNT = 1024
# With these tail boundaries, _LAYER_COUNT layers of equal area end exactly at the mode.
_NORMAL_TAIL_START, _EXPONENTIAL_TAIL_START = 4.038849846109505, 9.256164544265545
_UNIFORM_SPACING = 2.0**-53


def _build_ziggurat(power: int, tail_start: float, tail_area: float) -> tuple[Float64Array, Float64Array]:
    """Return the widths and heights, from base to mode, of the ziggurat layers under exp(-x^power / power).

    `power` is 1 for the exponential density and 2 for the normal. The base layer includes the tail beyond x =
    `tail_start`, whose area is `tail_area`. Both arrays have shape (_LAYER_COUNT + 1,).
    """
    height = math.exp(-(tail_start**power) / power)
    area = tail_start * height + tail_area
    edges = [area / height, tail_start]
    while len(edges) < _LAYER_COUNT:
        height += area / edges[-1]
        edges.append((-power * math.log(height)) ** (1 / power))
    widths = np.array([*edges, 0.0])
    return widths, np.exp(-(widths**power) / power)


_NORMAL_EDGES, _NORMAL_HEIGHTS = _build_ziggurat(
    2, _NORMAL_TAIL_START, math.sqrt(math.pi / 2) * math.erfc(_NORMAL_TAIL_START / math.sqrt(2))
)
_EXPONENTIAL_EDGES, _EXPONENTIAL_HEIGHTS = _build_ziggurat(
    1, _EXPONENTIAL_TAIL_START, math.exp(-_EXPONENTIAL_TAIL_START)
)


def split_key_words(key: int) -> NDArray[np.uint64]:
    """Return the 256-bit integer `key` as four little-endian 64-bit words, with shape (4,)."""
    return np.frombuffer(key.to_bytes(32, "little"), dtype="<u8").astype(np.uint64)


@jit_inline
def draw_uint64(rng: RngState) -> np.uint64:
    """Advance the generator state `rng`, of shape (4,), by one step of SFC64, and return 64 random bits."""
    a, b, c, counter = rng[0], rng[1], rng[2], rng[3]
    word: np.uint64 = a + b + counter
    rng[0] = b ^ (b >> np.uint64(11))
    rng[1] = c + (c << np.uint64(3))
    rng[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + word
    rng[3] = counter + np.uint64(1)
    return word


@jit_inline
def seed_stream(rng: RngState, key: NDArray[np.uint64], replicate: int, run: int) -> None:
    """Set `rng` to the start of the stream for `run` of `replicate`, under `key` from `split_key_words`.

    `key` has shape (4,), and `replicate` and `run` are indices. Streams with distinct seeds cannot overlap
    within 2^64 draws.
    """
    rng[0] = key[0] ^ np.uint64(replicate)
    rng[1] = key[1] ^ np.uint64(run)
    rng[2] = key[2]
    rng[3] = 1
    for _ in range(24):  # twice the rounds that SFC64 needs to decorrelate seeds that differ in one bit
        draw_uint64(rng)


@jit_inline
def draw_uniform(rng: RngState) -> float:
    """Return a uniform variate in [0, 1) from `rng`."""
    return float(np.int64(draw_uint64(rng) >> np.uint64(11))) * _UNIFORM_SPACING


@jit_inline
def _draw_ziggurat_point(rng: RngState, edges: Float64Array) -> tuple[int, float, bool]:
    """Draw a point of a ziggurat from `rng` (Marsaglia and Tsang's method).

    `edges` holds the layer widths from base to mode, with shape (_LAYER_COUNT + 1,). Return the point's layer
    index, its signed abscissa, and whether it is accepted without evaluating the density.
    """
    word = np.int64(draw_uint64(rng))
    layer = int(word & (_LAYER_COUNT - 1))  # from bits that the value does not use
    value = float(word >> 10) * _UNIFORM_SPACING * edges[layer]
    return layer, value, abs(value) < edges[layer + 1]


@jit_inline
def _draw_layer_height(rng: RngState, heights: Float64Array, layer: int) -> float:
    """Draw from `rng` a uniform ordinate between `heights[layer]` and `heights[layer + 1]`.

    `heights` holds the density at each layer boundary of a ziggurat, from base to mode.
    """
    return float(heights[layer] + draw_uniform(rng) * (heights[layer + 1] - heights[layer]))


@jit_inline
def draw_exponential(rng: RngState) -> float:
    """Return an exponential variate with mean 1 from `rng`."""
    layer, value, is_accepted = _draw_ziggurat_point(rng, _EXPONENTIAL_EDGES)
    return abs(value) if is_accepted else _draw_exponential_slow_path(rng, layer, abs(value))


@jit_no_alloc
def _draw_exponential_slow_path(rng: RngState, layer: int, value: float) -> float:
    """Return an exponential variate with mean 1, after a ziggurat point failed the fast acceptance test.

    `value` is the point's absolute abscissa, in the wedge of the layer with index `layer`, or in the tail if
    that is 0. Further draws come from `rng`.
    """
    mark_function_cold()
    if layer and _draw_layer_height(rng, _EXPONENTIAL_HEIGHTS, layer) < math.exp(-value):
        return value
    return (0.0 if layer else _EXPONENTIAL_TAIL_START) - math.log(1.0 - draw_uniform(rng))


@jit_inline
def draw_normal(rng: RngState) -> float:
    """Return a standard normal variate from `rng`."""
    layer, value, is_accepted = _draw_ziggurat_point(rng, _NORMAL_EDGES)
    return value if is_accepted else _draw_normal_slow_path(rng, layer, value)


@jit_no_alloc
def _draw_normal_slow_path(rng: RngState, layer: int, value: float) -> float:
    """Return a standard normal variate, after a ziggurat point failed the fast acceptance test.

    `value` is the point's signed abscissa, in the wedge of the layer with index `layer`, or in the tail if
    that is 0. Further draws come from `rng`.
    """
    mark_function_cold()
    is_accepted = False
    while not is_accepted:
        while layer == 0:
            excess = draw_exponential(rng) / _NORMAL_TAIL_START
            if 2.0 * draw_exponential(rng) > excess * excess:
                return math.copysign(_NORMAL_TAIL_START + excess, value)
        if _draw_layer_height(rng, _NORMAL_HEIGHTS, layer) < math.exp(-0.5 * value * value):
            break
        layer, value, is_accepted = _draw_ziggurat_point(rng, _NORMAL_EDGES)
    return value


@jit_inline
def draw_gamma(rng: RngState, shape: float) -> float:
    """Return a gamma variate with `shape` and unit scale from `rng`, by Marsaglia and Tsang's method."""
    small_shape_factor = math.exp(-draw_exponential(rng) / shape) if shape < 1.0 else 1.0
    shifted_shape = (shape + 1.0 if shape < 1.0 else shape) - 1.0 / 3.0
    while True:
        z = draw_normal(rng)
        root = 1.0 + z / math.sqrt(9.0 * shifted_shape)
        cube = root * root * root
        if root > 0.0 and -draw_exponential(rng) < 0.5 * z * z + shifted_shape * (
            1.0 - cube + math.log(cube)
        ):
            return small_shape_factor * shifted_shape * cube
