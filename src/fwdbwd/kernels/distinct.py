"""Finding the distinct rows of a table."""

from fwdbwd.kernels.jit import Ints, kernel
from fwdbwd.kernels.simd import pointer

_MIXER = 0x9E3779B97F4A7C15 - 2**64
_HASH_SHIFT = 40


@kernel
def number_rows(cells: Ints, columns: int, slots: Ints, firsts: Ints, codes: Ints) -> int:
    """Give equal rows of the flat cells equal codes, and note in firsts where each code first occurs.

    Returns how many there are, or -1 if firsts has no room. slots: all -1; a power of two, above len(firsts).
    """
    count = 0
    for row in range(len(codes)):
        own = pointer(cells, row * columns)
        key = 0
        for column in range(columns):
            key = key * 31 + (own[column] ^ (own[column] >> 44))
        slot = (key * _MIXER) >> _HASH_SHIFT
        while True:
            slot &= len(slots) - 1
            code = pointer(slots, slot)[0]
            if code < 0:
                if count == len(firsts):
                    return -1
                code = count
                slots[slot] = code
                firsts[code] = row
                count += 1
                break
            other = pointer(cells, pointer(firsts, code)[0] * columns)
            differences = 0
            for column in range(columns):
                differences |= own[column] ^ other[column]
            if not differences:
                break
            slot += 1
        pointer(codes, row)[0] = code
    return count
