"""CSV files as tables, including spreadsheet exports with a title, semicolons, decimal commas or empty rows."""

import csv
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import csv as arrow_csv

from benchbags._util.arrays import Array
from benchbags.datasets.importers.columns import LABEL_ROLES, Column, RoleColumns
from benchbags.datasets.importers.parquet_files import to_numpy
from benchbags.datasets.importers.tables import Table, list_columns

_BLOCK_BYTES = 2**20
_MAX_HEAD_BYTES = 2**26
_MAX_HEADER_LINES = 50
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|$)")
_DATA_LINE = re.compile(rf"""(?:(?:^|.*?[,;\t])[ "\[(]*{_NUMBER}[ "\])]*(?=[,;\t]|$)){{2}}""")
_DECIMAL_COMMA = re.compile(rb'[;\t\r\n][ "]*-?\d+,\d+(?:[eE][-+]?\d+)?[ "]*[;\t\r\n]')
_MISSING = ("", " ", "nan", "NaN", "NA", "None", "null")
_FLAG_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "": np.nan}


class CsvTable(Table):
    def __init__(self, file: str) -> None:
        self._file = pa.OSFile(file)
        self._head, self._block_size = self._file.read(_BLOCK_BYTES), _BLOCK_BYTES
        # A block must contain the header and several rows, however wide the table is.
        while len(self._head) == self._block_size < _MAX_HEAD_BYTES and max(map(self._head.count, b"\r\n")) < 8:
            self._head += self._file.read(self._block_size)
            self._block_size *= 2
        if self._head.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ValueError("it is not UTF-8 text. Save it as CSV UTF-8")
        lines, line_ends, data_line_count = [], [], 0
        for match in _LINE.finditer(self._head):
            lines.append(match[1].decode("utf-8-sig", "replace"))
            line_ends.append(match.end())
            data_line_count += bool(data_line_count or _DATA_LINE.match(lines[-1]))
            # An episode's first row may have no action, so one row does not show what each column holds.
            if data_line_count == 2 or len(lines) == _MAX_HEADER_LINES:
                break
        header_lines = tuple(lines[: max(1, len(lines) - data_line_count)])
        self._header_index, self._separator, self._names = _find_header(header_lines)
        self._offset = line_ends[self._header_index]
        self._decimal = "," if self._separator != "," and _DECIMAL_COMMA.search(self._head, self._offset - 1) else "."
        # The first character of a cell distinguishes numbers ("") from vectors ("[") and words.
        prefixes = [""] * len(self._names)
        for row in csv.reader(lines[self._header_index + 1 :], delimiter=self._separator, skipinitialspace=True):
            for index, cell in enumerate(row[: len(prefixes)]):
                if cell[:1] not in "+-.,0123456789" and cell not in _MISSING:
                    prefixes[index] = cell[0]
        self._prefixes = tuple(prefixes)
        self.columns = _describe_columns(self._names, self._prefixes)

    def read_batches(self, roles: RoleColumns, only_role: str | None = None) -> Iterator[Mapping[str, Array]]:
        if len(self._head) < self._block_size and not self._head[self._offset :].strip():
            return
        converters: dict[str, Any] = {name: _convert_text for role in LABEL_ROLES for name in roles.get(role, ())}
        converters |= dict.fromkeys(roles.get("markers", ()), self._convert_marker)
        names, row_count = tuple(list_columns(roles, only_role)), 0
        options = _make_convert_options(self._names, self._prefixes, names, tuple(converters), self._decimal)
        try:
            for batch in self._open_reader(options):
                row_count += len(batch)
                if all(column.null_count for column in batch.columns):
                    batch = batch.filter(self._is_filled[row_count - len(batch) : row_count])
                if len(batch):
                    yield {
                        name: converters.get(name, self._convert_numbers)(cells, name)
                        for name, cells in zip(names, batch.columns, strict=True)
                    }
        except pa.ArrowInvalid as error:
            raise ValueError(self._format_error(str(error))) from error

    def close(self) -> None:
        self._file.close()

    def _open_reader(self, convert_options: Any) -> Any:
        """Return a reader of the rows below the header, with its own position in the file."""
        if len(self._head) < self._block_size:
            rows = pa.py_buffer(self._head).slice(self._offset)
        else:
            rows = self._file.get_stream(self._offset, self._file.size() - self._offset)
        parse_options = _make_parse_options(len(self._names), self._separator, self._block_size)
        return arrow_csv.open_csv(rows, *parse_options, convert_options)

    @functools.cached_property
    def _is_filled(self) -> Array:
        """Whether each row has text in any cell. A row of `nan` is a step with missing values, not an empty row."""
        types = dict.fromkeys(map(str, range(len(self._names))), pa.binary())
        options = arrow_csv.ConvertOptions(column_types=types, strings_can_be_null=True, null_values=("", " "))
        masks = ([cells.is_valid().to_numpy(False) for cells in batch.columns] for batch in self._open_reader(options))
        return np.concatenate([np.any(columns, 0) for columns in masks])

    def _convert_marker(self, cells: Any, name: str) -> Array:
        """Return numbers if all the cells are numbers, and otherwise text."""
        from pyarrow import compute

        try:
            text = cells if self._decimal == "." else compute.replace_substring(cells, self._decimal, ".")
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return _convert_text(cells, name)

    def _convert_numbers(self, cells: Any, name: str) -> Array:
        if not isinstance(cells, pa.BinaryArray):
            return cells.to_numpy(zero_copy_only=False)
        if self._prefixes[self._names.index(name)] == "[":
            return _convert_vectors(cells, name)
        encoded = cells.dictionary_encode(null_encoding="encode")
        values = []
        for cell in encoded.dictionary.to_pylist():
            word = (cell or b"").decode(errors="replace").strip()
            text = word.lower().replace(self._decimal, ".")
            if text not in _FLAG_VALUES and not re.fullmatch(_NUMBER, text):
                raise ValueError(f"the column {name} holds {word!r}, which is neither a number nor true or false")
            values.append(float(_FLAG_VALUES.get(text, text)))
        return np.array(values)[encoded.indices.to_numpy()]

    def _format_error(self, message: str) -> str:
        """Return Arrow's `message` with the column's name and the row's number in the file."""
        message = re.sub(r"Row #(\d+): ", lambda match: f"row {int(match[1]) + self._header_index + 1:,}: ", message)
        message = re.sub(r"In CSV column #(\d+): ", lambda match: f"column {self._names[int(match[1])]}, ", message)
        expectation = f"is not a plain number such as -1234{self._decimal}5"
        message = re.sub(r"CSV conversion error to double: invalid value (.*)", rf"\1 {expectation}", message)
        return message.removeprefix("CSV parse error: ")


@functools.lru_cache(16)
def _find_header(lines: tuple[str, ...]) -> tuple[int, str, tuple[str, ...]]:
    """Return the line index, separator and names of the first line that splits into the most names."""
    header: tuple[int, str, tuple[str, ...]] = 0, ",", ()
    max_name_count = 0
    for index, line in enumerate(lines):
        # A wide line that is split at the wrong separator would exceed the csv module's field size limit.
        for separator in (char for char in ",;\t" if len(line) < csv.field_size_limit() * (1 + line.count(char)) / 2):
            cells = next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True), [])
            if (name_count := sum(cell[:1].isalpha() for cell in cells)) > max_name_count:
                header, max_name_count = (index, separator, tuple(cell.strip() for cell in cells)), name_count
    if not max_name_count:
        raise ValueError("it has no row of column names" if any(lines) else "it is empty")
    return header


@functools.lru_cache(16)
def _describe_columns(names: tuple[str, ...], prefixes: tuple[str, ...]) -> tuple[Column, ...]:
    columns = zip(names, prefixes, strict=True)
    return tuple(Column(name, "vector" if prefix == "[" else "number") for name, prefix in columns if name)


@functools.lru_cache(16)
def _make_parse_options(column_count: int, separator: str, block_size: int) -> tuple[Any, Any]:
    """Return Arrow's read and parse options. Columns are named by index, since unused ones may share a name."""
    names = list(map(str, range(column_count)))
    return (
        arrow_csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
        arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_empty),
    )


@functools.lru_cache(16)
def _make_convert_options(
    names: Sequence[str], prefixes: Sequence[str], selected: Sequence[str], text_columns: Sequence[str], decimal: str
) -> Any:
    indices, types = {name: index for index, name in enumerate(names)}, {}
    for name in selected:
        types[str(indices[name])] = pa.binary() if name in text_columns or prefixes[indices[name]] else pa.float64()
    return arrow_csv.ConvertOptions(
        column_types=types,
        include_columns=list(types),
        decimal_point=decimal,
        strings_can_be_null=True,
        null_values=_MISSING,
    )


def _skip_if_empty(row: Any) -> str:
    return "error" if row.text.strip(' ,;\t"') else "skip"


def _convert_text(cells: Any, name: str) -> Array:
    encoded = cells.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


def _convert_vectors(cells: Any, name: str) -> Array:
    """Parse printed lists or arrays, such as `[0.1, 0.2]` or `[0.1 0.2]`."""
    from pyarrow import compute

    text = compute.replace_substring_regex(cells.cast(pa.string()), r"[\[\],]", " ")
    try:
        numbers = compute.utf8_split_whitespace(compute.utf8_trim_whitespace(text)).cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid as error:
        raise ValueError(f"the column {name} holds more than lists of numbers ({error})") from None
    return to_numpy(numbers, name)
