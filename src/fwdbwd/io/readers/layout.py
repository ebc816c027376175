"""What the first lines of a text table say about the rest: its delimiter, header and comments."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile
from statistics import mode

from fwdbwd.data.spellings import DATE
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers import header
from fwdbwd.io.readers.header import Rows
from fwdbwd.io.readers.request import Request

QUOTED = r'"((?:[^"]|"")*)"'
COMMENT = r'"?#(?![A-Z/0]+[!?]|N/A)'  # a spreadsheet may quote a comment, and its #DIV/0! is a cell
HEAD_LINES = 200
NO_DELIMITER = "\x1f"
_SNIFFED_LINES = 10
_WRAPPED_LINES = 10
_TITLE_LINES = 6
_ENOUGH_BYTES = 1 << 20
_GAPS = r"[ \t]+", r"[ \t]{2,}"  # between aligned columns; the second allows a space within a cell


@dataclass(frozen=True)
class Layout:
    delimiter: str
    gap: str | None  # for aligned columns, what is turned into the delimiter
    headings: list[str]
    header: bool
    title: Rows
    first_row: int  # the line on which the data start
    rows: Rows  # the first of the data


def is_comment(line: str) -> bool:
    return bool(re.match(COMMENT, line))


def reaches_data(head: bytes, request: Request) -> bool:
    """Whether these lines are enough to tell the layout. A pipe waits only for a line of data."""
    if head.startswith(b">") or (len(head) > _ENOUGH_BYTES and not head.startswith(b"#")):
        return True
    lines = [line for line in head.decode().split("\n")[:-1] if not is_comment(line)]
    if not request.live:
        return len(lines) > HEAD_LINES
    if head.startswith(b"@") and len(lines) < 3:  # it may be FASTQ
        return False
    cells = re.split(r'[,;|\t"]|  +', lines[-1]) if lines else []
    return len(lines) > _SNIFFED_LINES or any(map(header.data_test(request), cells))


def without_gaps(text: str, gap: str) -> str:
    """Aligned lines as tab-separated ones."""
    text = re.sub(r"^[ \t]+|[ \t]+$", "", text, flags=re.MULTILINE)
    if '"' not in text:
        return re.sub(gap, "\t", text)
    return re.sub(rf'((?<!\S)"[^"\n]*"(?!\S))|{gap}', lambda found: found[1] or "\t", text)


def _sniff(lines: list[str]) -> str:
    """The delimiter of the first lines that agree on one. Lines above those are a title."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma beside any of the others is a decimal mark
    bare = [re.sub(f"{QUOTED}|['\"]", "", line) for line in lines if line.strip()]
    for top in range(min(max(len(bare) - 1, 1), _SNIFFED_LINES * 2)):
        with suppress(csv.Error):
            return sniffer.sniff(
                "\n".join(bare[top : top + _SNIFFED_LINES]), "".join(sniffer.preferred)
            ).delimiter
    shared = (mark for mark in sniffer.preferred if len(bare) > 1 and mark in bare[0] and mark in bare[1])
    return next(shared, NO_DELIMITER) if not re.search(r"\d", "".join(bare[:1])) else NO_DELIMITER


def _gap(lines: list[str], sure: bool) -> str | None:
    """What lies between columns that are aligned by spaces. sure: the user has said that they are."""
    lines = [line for line in lines if line.strip()]
    for gap in _GAPS if lines else ():
        rows = [without_gaps(line, gap).split("\t") for line in lines]
        width = len(rows[-1])
        top = max((line + 1 for line, row in enumerate(rows) if len(row) != width), default=0)
        if width < 2 or top > min(len(rows) - 2 * bool(top), _SNIFFED_LINES):
            continue
        if not sure and not any(map(header.is_number_or_date, rows[-1])):
            continue  # they may be symbols of several words
        if not top or not any(map(header.is_number_or_date, rows[top])):
            return gap
        # R and pandas leave the row names without a heading.
        if len(rows[top - 1]) == width - 1 and lines[top - 1].startswith(('"', " ")):
            return gap
    return None


def _grouped(lines: list[str], reach: int) -> Iterator[list[str]]:
    """Each line alone, unless it opens a quote that one of the next few closes."""
    start = 0
    while start < len(lines):
        odd = [place for place, line in enumerate(lines[start : start + reach]) if line.count('"') % 2]
        size = odd[1] + 1 if len(odd) > 1 and odd[0] == 0 else 1
        yield lines[start : start + size]
        start += size


def _split(lines: list[str], delimiter: str) -> tuple[Rows, list[int]]:
    """The records, which may wrap inside quotes, and the line on which each starts."""
    rows: Rows = []
    starts = [0]
    try:
        for group in _grouped(lines, 0 if delimiter == "\t" else _WRAPPED_LINES):
            reader = csv.reader((f"{line}\n" for line in group), delimiter=delimiter)
            above = starts[-1]
            for row in reader:
                rows.append([cell.rstrip("\n") for cell in row] or [""])
                starts.append(above + reader.line_num)
    except csv.Error as error:
        raise FwdbwdError(f"it is not a table: {error}") from None
    return rows, starts


def _mend_short_header(rows: Rows, lines: list[str], starts: list[int], delimiter: str) -> None:
    """A header is one field short above R's row names, or above rows that end in a delimiter."""
    used = [line for line, row in enumerate(rows) if any(row)]
    width = mode(len(rows[line]) for line in reversed(used)) if used else 0
    # A spreadsheet pads a title to the width of the rows.
    below_title = dropwhile(
        lambda line: not (rows[line][-1] or any(map(header.is_number_or_date, rows[line][1:]))), used
    )
    body = [line for line in below_title if len(rows[line]) == width]
    above = body[0] - 1 if body else -1
    if above not in used or len(rows[above]) != width - 1 or any(map(header.is_number_or_date, rows[above])):
        return
    if not any(map(header.is_number_or_date, rows[body[0]])) and not lines[starts[above]].startswith('"'):
        return  # it is a title above the real header
    if rows[above][-1].strip() and not any(rows[line][-1].strip() for line in body):
        rows[above].append("")
        return
    row_names = [rows[line][0] for line in body]
    quoted = all(lines[starts[line]].startswith('"') for line in (above, body[0]))
    counted = row_names == [str(number + 1) for number in range(len(body))]
    # An unquoted decimal comma also makes one field more, but never before a date.
    dated = bool(DATE.fullmatch(rows[body[0]][1].strip()))
    likely = (
        quoted or (counted and dated) or (delimiter != "," and (width > 2 or counted or delimiter == "\t"))
    )
    if likely and len(set(row_names)) == len(body) and (width > 2 or rows[body[0]][-1] not in rows[above]):
        rows[above].insert(0, "")


def _laid_out(lines: list[str], delimiter: str, gap: str | None, request: Request) -> Layout:
    if gap:
        lines = [without_gaps(line, gap) for line in lines]
    rows, starts = _split(lines, delimiter)
    if request.header is not False:
        _mend_short_header(rows, lines, starts, delimiter)
    top, named = header.find_header(rows, request)
    if not named:
        width = len(next((row for row in rows[top:] if any(row)), [""]))
        # With no header, the lines above are a title only if they are too short for rows and stand apart.
        is_title = (
            top and not any(rows[top - 1]) and all(len(row) < width or not any(row[1:]) for row in rows[:top])
        )
        first = top if is_title and any(map(any, rows[:top])) else 0
        numbers = [str(number + 1) for number in range(width)]
        return Layout(delimiter, gap, numbers, False, rows[:top], starts[first], rows[first:])
    headings, end = header.with_further_rows(rows, top)
    return Layout(delimiter, gap, headings, True, rows[:top], starts[end], rows[end:])


def _splits_numbers(layout: Layout, lines: list[str]) -> bool:
    """Whether the commas of a table that seems to have no header are decimal marks."""
    if layout.header or layout.delimiter != "," or not any(re.search(r"\d,\d", line) for line in lines):
        return False
    if any(map(any, layout.title)):  # which is then the header
        return True
    return any(re.search(r"\d +-?\d", cell) and ":" not in cell for cell in layout.rows[0])


def _without_comments(lines: list[str], request: Request) -> Layout:
    delimiter = request.delimiter or _sniff(lines)
    if delimiter not in (" ", NO_DELIMITER):
        layout = _laid_out(lines, delimiter, None, request)
        if request.delimiter or not _splits_numbers(layout, lines):
            return layout
        delimiter = NO_DELIMITER
    gap = _gap(lines, sure=delimiter == " ")
    return _laid_out(lines, "\t" if gap else delimiter, gap, request)


def _under_commented_header(comment: str, layout: Layout, request: Request) -> Layout:
    """NumPy writes its header as a comment."""
    text = comment if comment.lstrip('"#')[:1] == layout.delimiter else re.sub("# *", "", comment, count=1)
    (cells, *_), _ = _split([without_gaps(text, layout.gap) if layout.gap else text], layout.delimiter)
    if len(cells) != len(layout.headings) or any(map(header.is_number_or_date, cells)) or not any(cells):
        return layout
    if layout.header and (request.mentions(layout.headings) or not request.mentions(cells)):
        return layout
    return replace(layout, headings=cells, header=True, first_row=0)


def find_layout(lines: list[str], request: Request, has_comments: bool) -> Layout:
    """lines: the first of the file. The layout's first_row counts all of them, comments too."""
    if lines and re.fullmatch(r'"?sep=."?', lines[0]):  # a hint to Excel
        below = find_layout(lines[1:], request, has_comments)
        return replace(below, first_row=below.first_row + 1)
    comment = next((number for number, line in enumerate(lines[:_TITLE_LINES]) if is_comment(line)), 0)
    if comment and has_comments and request.header is not False:  # a title may stand above the comments
        below = _from_the_top(lines[comment:], request, has_comments)
        above = [without_gaps(line, below.gap) if below.gap else line for line in lines[:comment]]
        width = len(below.headings)
        rows = _split(above, below.delimiter)[0]
        padded = not any(any(row[1:]) or header.is_number_or_date(row[0]) for row in rows)
        if below.header and width > 1 and (padded or all(len(row) < width for row in rows)):
            return replace(below, first_row=comment + below.first_row)
    return _from_the_top(lines, request, has_comments)


def _from_the_top(lines: list[str], request: Request, has_comments: bool) -> Layout:
    kept = [number for number, line in enumerate(lines) if not (has_comments and is_comment(line))]
    first = next((number for number in kept if lines[number].strip()), len(lines))
    if has_comments and len(lines) - first > 1 and not any(lines[n].strip() for n in kept if n > first):
        kept = list(range(first, len(lines)))  # every row starts with #, as ids and colours may
    layout = _without_comments([lines[number] for number in kept[:HEAD_LINES]], request)
    if first and first - 1 not in kept and request.header is not False:
        layout = _under_commented_header(lines[first - 1], layout, request)
    if layout.first_row:
        return replace(layout, first_row=kept[layout.first_row - 1] + 1)
    comments_above = [number for number in range(first) if number not in kept]
    return replace(layout, first_row=max(comments_above, default=-1) + 1)
