"""Random numbers as a function of the seed, the step, the layer and the element's place in the batch.

No generator has state, so masks are the same however the batch is divided, and wherever a run resumes.
The numbers are a Weyl sequence put through MurmurHash3's 32-bit finaliser, in whole-array operations.
"""

import hashlib

import numpy as np

from nnctl.core.arrays import Array, is_rows_first
from nnctl.core.planning.plan import Plan, Position

GOLDEN = 0x9E3779B9
SPAN = 1 << 32


def _draw_key(key: Array, position: Position, stream: str, offset: int, row_size: int) -> None:
    digest = hashlib.blake2s(f"{position.seed} {int(position.step)} {stream}".encode(), digest_size=4).digest()
    key[...] = (int.from_bytes(digest) + (int(position.first_row) + offset) * row_size * GOLDEN) % SPAN


def random_bits(plan: Plan, stream: str, like: Array, *, per_row: bool = True) -> Array:
    """Uniform uint32 values shaped as `like`: for each row of the batch, or else once for the step."""
    row_size = like.size // plan.rows if per_row else 0
    if per_row:
        places = np.arange(like.size, dtype=np.uint32).reshape(plan.rows, -1).T.reshape(like.shape)
    else:
        places = np.arange(like.size, dtype=np.uint32).reshape(like.shape)
    sequence = plan.array(like.shape, np.uint32, rows_first=is_rows_first(like))
    np.multiply(places, np.uint32(GOLDEN), out=sequence)
    key = plan.array((), np.uint32)
    plan.call(_draw_key, key, plan.position, stream, plan.share.offset, row_size)
    bits, shifted = plan.add(sequence, key), plan.like(sequence, np.uint32)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        plan.bitwise_xor(bits, plan.right_shift(bits, shift, out=shifted), out=bits)
        plan.multiply(bits, multiplier, out=bits)
    return bits


def drop_mask(plan: Plan, stream: str, like: Array, rate: float, *, per_row: bool = True) -> Array:
    """0 with probability `rate`, and otherwise 1 / (1 - rate)."""
    kept = plan.greater_equal(random_bits(plan, stream, like, per_row=per_row), int(rate * SPAN))
    mask = plan.copy(kept)
    return plan.multiply(mask, 1 / (1 - rate), out=mask)
