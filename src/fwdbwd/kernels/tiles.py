"""Moving between rows in time order and tiles, the layout that the SIMD kernels work on.

A tile has shape (length, columns, LANES): lane l holds rows l * length up to (l + 1) * length.
Lanes that run past the last row are padded.
"""

from fwdbwd.kernels.jit import Floats, Ints, kernel
from fwdbwd.kernels.simd import LANES, WIDTH, transpose_block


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
def deinterleave(tile: Floats, first_row: int, values: Floats, stage: Floats) -> None:
    """Fill flattened rows from a tile, starting at its row first_row. stage: (LANES, 64) scratch."""
    cells, skipped, run = tile.size // LANES, first_row * tile.shape[1], stage.shape[1]
    for start in range(0, cells, run):
        count = min(run, cells - start)
        whole = count - count % WIDTH
        for cell in range(0, whole, WIDTH):
            for lane in range(0, LANES, WIDTH):
                transpose_block(tile, (start + cell) * LANES + lane, LANES, stage, lane * run + cell, run)
        for cell in range(whole, count):
            for lane in range(LANES):
                stage[lane, cell] = tile.flat[(start + cell) * LANES + lane]
        for lane in range(LANES):
            at = lane * cells + start - skipped
            low, high = max(-at, 0), min(count, len(values) - at)
            if low < high:
                source, target = stage[lane, low:high], values[at + low : at + high]
                for cell in range(len(source)):
                    target[cell] = source[cell]


@kernel
def look_up(table: Floats, codes: Ints, tile: Floats) -> None:
    """Fill a tile with the rows table[codes], padding it with zeros."""
    length, columns, _ = tile.shape
    for t in range(length):
        for lane in range(LANES):
            row = lane * length + t
            if row < len(codes):
                entry = table[codes[row]]
                for k in range(columns):
                    tile[t, k, lane] = entry[k]
            else:
                for k in range(columns):
                    tile[t, k, lane] = 0.0


@kernel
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


@kernel
def add_rows(rows: Floats, codes: Ints, table: Floats) -> None:
    """table[codes[t]] += row t, for flattened rows."""
    columns = table.shape[1]
    for t in range(len(codes)):
        source, target = rows[t * columns :], table[codes[t]]
        for k in range(columns):
            target[k] += source[k]
