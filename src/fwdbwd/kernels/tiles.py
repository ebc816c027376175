"""Moving between rows in time order and tiles, the layout that the SIMD kernels work on.

A tile has shape (length, columns, LANES): lane l holds rows l * length up to (l + 1) * length.
Lanes that run past the last row are padded.
"""

from fwdbwd.kernels.jit import Floats, Ints, as_int, brief, kernel
from fwdbwd.kernels.simd import LANES, WIDTH, copy_register, load, on_stack, pointer, store, transpose_block

_RUN = 64  # cells of each lane that are written out together
_STAGE = LANES * _RUN
_BLOCK = WIDTH * WIDTH


@kernel
def interleave(values: Floats, tile: Floats) -> None:
    """Copy flattened rows into a tile, padding it with zeros."""
    cells = tile.size // LANES
    for group in range(0, LANES, WIDTH):
        in_last_lane = min(max(len(values) - (group + WIDTH - 1) * cells, 0), cells)
        whole = in_last_lane - in_last_lane % WIDTH
        for cell in range(0, whole, WIDTH):
            transpose_block(values, group * cells + cell, cells, tile, cell * LANES + group, LANES)
        for cell in range(whole, cells):
            for lane in range(group, group + WIDTH):
                at = lane * cells + cell
                tile.flat[cell * LANES + lane] = values[at] if at < len(values) else 0.0


@kernel
def deinterleave(tile: Floats, first_row: int, values: Floats) -> None:
    """Fill flattened rows from a tile, starting at its row first_row."""
    cells, skipped, stage = tile.size // LANES, first_row * tile.shape[1], on_stack(_STAGE)
    source, target = pointer(tile, 0, 0, 0), pointer(values, 0)
    for start in range(0, cells, _RUN):
        count = min(_RUN, cells - start)
        whole = count - count % WIDTH
        for cell in range(0, whole, WIDTH):
            for lane in range(0, LANES, WIDTH):
                transpose_block(source, (start + cell) * LANES + lane, LANES, stage, lane * _RUN + cell, _RUN)
        for cell in range(whole, count):
            for lane in range(LANES):
                stage[lane * _RUN + cell] = source[(start + cell) * LANES + lane]
        for lane in range(LANES):
            at = lane * cells + start - skipped
            low, high = max(-at, 0), min(count, len(values) - at)
            if high - low == _RUN:
                for cell in range(0, _RUN, LANES):
                    store(target, at + cell, load(stage, lane * _RUN + cell))
            else:
                for cell in range(low, high):
                    target[at + cell] = stage[lane * _RUN + cell]


@kernel
def look_up(table: Floats, codes: Ints, limit: int, tile: Floats) -> bool:
    """Fill a tile with the rows table[codes]. False if a code is not from 0 to limit - 1."""
    length, columns, _ = tile.shape
    rows, last = pointer(codes, 0), len(codes) - 1
    lowest = highest = 0
    for row in range(len(codes)):
        lowest, highest = min(lowest, rows[row]), max(highest, rows[row])
    if lowest < 0 or highest >= limit:
        return False
    if columns < WIDTH:
        for t in range(length):
            for k in range(columns):
                source, target = pointer(table, 0, k), pointer(tile, t, k, 0)
                for lane in range(LANES):
                    target[lane] = source[rows[min(lane * length + t, last)] * columns]
        return True
    stage = on_stack(_BLOCK)
    for t in range(length):
        for group in range(0, LANES, WIDTH):
            for first in range(0, columns, WIDTH):
                k = min(first, columns - WIDTH)  # the last block overlaps the one before
                for lane in range(WIDTH):
                    source = pointer(table, rows[min((group + lane) * length + t, last)], k)
                    copy_register(source, stage, lane * WIDTH)
                transpose_block(stage, 0, WIDTH, tile, (t * columns + k) * LANES + group, LANES)
    return True


@brief
def mark_rows(rows: Ints, shift: int, low: int, high: int, marks: Ints) -> None:
    """Set bit l of marks[t] where lane l at step t is one of rows + shift, or lies outside low..high.

    marks has one entry more than the tile has steps, and that entry stays clear.
    """
    length = len(marks) - 1
    for t in range(length + 1):
        marks[t] = 0
    for row in rows:
        marks[(row + shift) % length] |= 1 << ((row + shift) // length)
    for lane in range(LANES):
        for t in range(min(low - lane * length, length)):
            marks[t] |= 1 << lane
        for t in range(max(high - lane * length, 0), length):
            marks[t] |= 1 << lane


@brief
def set_rows(tile: Floats, start: int, stop: int, value: float) -> None:
    length = len(tile)
    for lane in range(start // length, LANES):
        for t in range(max(start - lane * length, 0), min(stop - lane * length, length)):
            for k in range(tile.shape[1]):
                tile[t, k, lane] = value


@kernel
def clear_margins(tile: Floats, low: int, high: int) -> None:
    set_rows(tile, as_int(0), low, 0.0)
    set_rows(tile, high, len(tile) * LANES, 0.0)


@kernel
def add_tile(weights: Floats, codes: Ints, table: Floats) -> None:
    """table[codes[t]] += row t of a tile."""
    length, columns, stride = weights.shape  # were it the constant LANES, AVX-512 would use slow gathers
    rows = pointer(codes, 0)
    for t in range(length):
        source = pointer(weights, t, 0, 0)
        for lane in range(LANES):
            if lane * length + t < len(codes):
                target = pointer(table, rows[lane * length + t], 0)
                for k in range(columns):
                    target[k] += source[k * stride + lane]
