"""Random streams keyed by their purpose, so that no result depends on how the work is divided."""

import hashlib
import json


def compute_stream_key(seed: int, *identity: object) -> int:
    """Return a 256-bit seed for `numpy.random.default_rng`, from `seed` and the JSON values `identity`.

    `identity` names the stream's purpose, as in `"walks", 3`. Different values give independent streams.
    """
    text = json.dumps([seed, *identity], sort_keys=True)
    return int.from_bytes(hashlib.sha256(text.encode()).digest(), "little")
