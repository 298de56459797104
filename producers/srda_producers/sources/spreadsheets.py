"""CSV files and Excel workbooks with a row for each image."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from srda_producers.sources.cells import text_of
from srda_producers.sources.columns import Columns, columns_of, wanted
from srda_producers.sources.mentions import Mention, NotLabels, Unreadable
from srda_producers.sources.options import Options
from srda_producers.sources.rows import row_mentions
from srda_schemas import SrdaError

MAX_WORKBOOK_BYTES = 2**29  # unpacked
_HEADER_WITHIN_ROWS = 20

Rows = Iterator[tuple[str, list[str]]]  # each with its place


def csv_mentions(name: str, data: bytes, options: Options) -> list[Mention]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError as error:
        raise Unreadable(f"{name} is not UTF-8 text; save it as 'CSV UTF-8'") from error

    def rows(delimiter: str) -> Rows:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return ((f"{name} line {reader.line_num}", [*map(str.strip, row)]) for row in reader)

    try:
        tops: list[tuple[str, list[str]]] = []
        for delimiter in ",;\t|":
            if (found := _table(rows(delimiter), options)) is not None:
                return found
            tops += islice(rows(delimiter), _HEADER_WITHIN_ROWS)
    except csv.Error as error:
        raise Unreadable(f"{name} is not valid CSV: {error}") from error
    raise _no_header(name, tops, options)


def workbook_mentions(name: str, data: bytes, options: Options) -> list[Mention]:
    """Every visible sheet that has the columns is read. A sheet's name may be that of a split."""
    import openpyxl  # slow to import

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some programs state them wrongly
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            yield f"{name} sheet {sheet.title} row {number}", [*map(text_of, row)]

    tops: list[tuple[str, list[str]]] = []
    tables: dict[str, list[Mention]] = {}
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise SrdaError(
                f"{name} unpacks to over {MAX_WORKBOOK_BYTES >> 20} MiB; save it as CSV"
            )
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not know
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                if (found := _table(rows(sheet), options)) is not None:
                    tables[sheet.title] = found
                tops += islice(rows(sheet), _HEADER_WITHIN_ROWS)
    except (SrdaError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no one error type
        raise Unreadable(
            f"{name} is damaged, encrypted or no .xlsx workbook ({error}); save it again"
        ) from error
    if not tables:
        raise _no_header(name, tops, options)
    for title, mentions in tables.items():
        for mention in mentions:
            mention.split = mention.split or title
    return [mention for mentions in tables.values() for mention in mentions]


def _table(rows: Rows, options: Options) -> list[Mention] | None:
    """None if it has no header. Spreadsheets put titles and empty rows above that."""
    for _, header in islice(rows, _HEADER_WITHIN_ROWS):
        if columns := columns_of(header, options):
            body = ((place, row) for place, row in rows if row != header and _is_data(row))
            return [each for place, row in body for each in _row(place, header, row, columns)]
    return None


def _is_data(row: list[str]) -> bool:
    """Not an empty row, a comment, a code fence, or the sums below a table."""
    filled = [cell for cell in row if cell]
    if len(filled) == 1 and filled[0].startswith(("# ", "```")):
        return False
    if filled and filled[0].casefold() in ("total", "sum"):
        return not all(cell.lstrip("-").replace(".", "").isdigit() for cell in filled[1:])
    return bool(filled)


def _row(place: str, header: list[str], row: list[str], columns: Columns) -> Iterator[Mention]:
    cells = {name: cell for name, cell in zip(header, row, strict=False) if name and cell}
    if any(row[len(header) :]):
        yield Mention(place, problem="it has more cells than the header; quote the text")
    elif any("\n" in cells.get(name or "", "") for name in (columns.image, columns.label)):
        raise SrdaError(f"{place}: a file or label runs over several lines; is a quote left open?")
    else:
        yield from row_mentions(place, cells, columns)


def _no_header(name: str, tops: list[tuple[str, list[str]]], options: Options) -> NotLabels:
    widest = max(([cell for cell in row if cell] for _, row in tops), key=len, default=[])
    if not widest:
        return NotLabels(f"{name} is empty")
    return NotLabels(
        f"{name} has no header row with {wanted(options)}; --image-column and --label-column "
        f"name others, and it begins: {', '.join(widest)[:200]}"
    )
