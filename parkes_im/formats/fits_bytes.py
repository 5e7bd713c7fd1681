"""FITS headers and binary tables as bytes.

Spectra are streamed through numpy views of the file's own rows. That keeps every byte that no task touches, and is
several times faster than a FITS library, whose import alone takes longer than reading an hour of data.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parkes_im.scan import Ints

BLOCK, CARD = 2880, 80
CHUNK_BYTES = 2**20  # rows are handled this much at a time, so that they stay in the processor's cache
SKIP_BYTES = 2**13  # reading this much costs as much as one more request
MAX_HEADER_BYTES = 2**26

Bytes = NDArray[np.uint8]
Value = str | bool | int | float

DTYPES = {
    "L": "u1", "X": "u1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "A": "S1", "E": ">f4", "D": ">f8",
    "C": ">c8", "M": ">c16",
}  # fmt: skip
DESCRIPTORS = {"P": ">u4", "Q": ">u8"}


def padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def printable(text: str) -> str:
    """Text as FITS allows it, with anything else escaped."""
    return re.sub("[^ -~]", lambda match: match[0].encode("unicode_escape").decode(), text)


def read_into(fd: int, buffer: Bytes, offset: int) -> None:
    if os.preadv(fd, [buffer.data], offset) != buffer.nbytes:
        raise ValueError("truncated: it ends in the middle of a table")


def write_at(fd: int, content: Bytes | bytes, offset: int) -> None:
    view = memoryview(content if isinstance(content, bytes) else content.data).cast("B")
    while view:
        done = os.pwrite(fd, view, offset)
        view, offset = view[done:], offset + done


def copy_bytes(source: int, start: int, size: int, destination: int, offset: int) -> None:
    """Copy a range from its end, so that it may also be moved up within one file."""
    for at in reversed(range(0, size, CHUNK_BYTES)):
        write_at(destination, os.pread(source, min(CHUNK_BYTES, size - at), start + at), offset + at)


def runs(rows: Ints) -> Iterator[tuple[int, slice]]:
    """Each run of consecutive row numbers, as its first row and its place in `rows`."""
    edges = [0, *((rows[1:] - rows[:-1] != 1).nonzero()[0] + 1).tolist(), rows.size]
    for start, stop in pairwise(edges):
        yield int(rows[start]), slice(start, stop)


class Header:
    """A header's cards, kept as they were read."""

    def __init__(self, cards: Iterable[str] = ()) -> None:
        self.cards = list(cards)
        self._index()

    def _index(self) -> None:
        self._places = {card[:8].rstrip(): place for place, card in enumerate(self.cards) if card[8:9] == "="}

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self:
            return default
        field = self.cards[self._places[key]][9:].strip()
        if text := re.match("'((?:[^']|'')*)'", field):
            return text[1].replace("''", "'").rstrip()
        word = field.split("/")[0].strip()
        if re.fullmatch(r"[+-]?\d+", word):
            return int(word)
        if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([EeDd][+-]?\d+)?", word):
            return float(word.upper().replace("D", "E"))
        return {"T": True, "F": False}.get(word, default)

    def count(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if not isinstance(value, int) or value < 0:
            raise ValueError(f"its header has no valid {key}")
        return value

    def update(self, values: dict[str, Value]) -> "Header":
        for key, value in values.items():
            if isinstance(value, str):
                quoted = re.sub("(?<!')(('')*)'$", r"\1", printable(value).replace("'", "''")[:68])
                field = f"'{quoted:8}'"
            else:
                field = ("FT"[value] if isinstance(value, bool) else str(value).upper()).rjust(20)
            place = self._places.setdefault(key, len(self.cards))
            self.cards[place : place + 1] = [f"{key:8}= {field}".ljust(CARD)]
        return self

    def remove(self, *keys: str) -> "Header":
        self.cards = [card for card in self.cards if card[:8].rstrip() not in keys]
        self._index()
        return self

    def editable(self) -> "Header":
        """A copy without the checksums, which an edit would make false."""
        return Header(self.cards).remove("CHECKSUM", "DATASUM")

    @property
    def history(self) -> list[str]:
        pieces = (card[8:] for card in self.cards if card.startswith("HISTORY "))
        return "".join(piece[:-1] if piece[-1] == "&" else piece.rstrip() + "\n" for piece in pieces).splitlines()

    def add_history(self, line: str) -> None:
        """A line too long for a card goes on in the next, after an ampersand in the last column."""
        while self.cards[-1].isspace():
            self.cards.pop()
        *full, last = re.findall(".{1,71}", printable(line)) or [""]
        self.cards += [*(f"HISTORY {piece}&" for piece in full), f"HISTORY {last}".ljust(CARD)]

    def size(self, spare: int = 0) -> int:
        return padded((len(self.cards) + spare + 1) * CARD)

    def encode(self, size: int = 0) -> bytes:
        """The header as stored, with blank cards before END if it must fill `size` bytes."""
        text = "".join(self.cards).ljust(max(size - BLOCK + CARD, 0) - CARD) + "END"
        return text.ljust(padded(len(text))).encode("latin-1")


@dataclass(frozen=True)
class Hdu:
    header: Header
    start: int  # of the header
    data_start: int
    data_size: int

    @property
    def end(self) -> int:
        return self.data_start + padded(self.data_size)


def _read_header(fd: int, start: int) -> tuple[Header, int]:
    cards: list[str] = []
    for at in range(start, start + MAX_HEADER_BYTES, BLOCK):
        block = os.pread(fd, BLOCK, at).decode("latin-1")
        if len(block) < BLOCK:
            raise ValueError("truncated: it ends in the middle of a header")
        for place in range(0, BLOCK, CARD):
            if block[place : place + 8] == "END     ":
                return Header(cards), at + BLOCK
            cards.append(block[place : place + CARD])
    raise ValueError("a header has no end")


def read_hdus(fd: int) -> list[Hdu]:
    """Every HDU's header and place, checked against the size of the file."""
    size, hdus, start = os.fstat(fd).st_size, [], 0
    while start == 0 or (start < size and b"XTENSION".startswith(os.pread(fd, 8, start))):
        header, data_start = _read_header(fd, start)
        elements = int(header.count("NAXIS") > 0)
        for axis in range(header.count("NAXIS")):
            elements *= header.count(f"NAXIS{axis + 1}")
        width = abs(int(header.get("BITPIX", 8))) // 8
        hdus.append(Hdu(header, start, data_start, width * (elements + header.count("PCOUNT", 0))))
        if (claimed := data_start + hdus[-1].data_size) > size:
            raise ValueError(f"truncated or damaged: its headers describe {claimed} bytes, but it has {size}")
        start = hdus[-1].end
    return hdus


@dataclass(frozen=True)
class Column:
    number: int  # counted from 1, as in TFORMn
    offset: int  # in a row
    repeat: int
    code: str  # the letter of its elements' type
    descriptor: str  # P or Q if its cells have their own lengths and lie in the heap

    @classmethod
    def parse(cls, number: int, offset: int, form: str) -> "Column":
        if not (match := re.match(rf"\s*(\d*)([PQ]?)([{''.join(DTYPES)}])", form)):
            raise ValueError(f"column {number} has the unknown format {form!r}")
        return cls(number, offset, int(match[1] or 1), match[3], match[2])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(DTYPES[self.code])

    def nbytes(self, count: Any) -> Any:
        """The size of `count` elements."""
        return (count + 7) // 8 if self.code == "X" else count * self.dtype.itemsize

    @property
    def width(self) -> int:
        if self.descriptor:
            return self.repeat * 2 * np.dtype(DESCRIPTORS[self.descriptor]).itemsize
        return self.nbytes(self.repeat)

    def within(self, records: Bytes) -> Bytes:
        return records[:, self.offset : self.offset + self.width]

    def descriptors(self, cells: Bytes) -> NDArray[Any]:
        """A view [row, (length, place in the heap)] of a variable-length column's own bytes."""
        return cells.view(DESCRIPTORS[self.descriptor])

    def decode(self, cells: Bytes) -> NDArray[Any]:
        """[row, element], from bytes."""
        if self.code == "X":
            return np.unpackbits(cells, axis=1)
        return (cells == ord("T")).view("u1") if self.code == "L" else cells.view(self.dtype)

    def encode(self, values: NDArray[Any]) -> Bytes:
        if self.code == "X":
            return np.packbits(values, axis=1)
        if self.code == "L":
            return np.where(values, ord("T"), ord("F")).astype("u1")
        return np.ascontiguousarray(values.view("u1") if values.dtype == bool else values, self.dtype).view("u1")


class Table:
    """A binary table in an open file."""

    def __init__(self, fd: int, header: Header, start: int) -> None:
        self.fd, self.header, self.start = fd, header, start
        self.width, self.nrow = header.count("NAXIS1"), header.count("NAXIS2")
        self.heap = start + header.count("THEAP", self.width * self.nrow)
        self.end = start + self.width * self.nrow + header.count("PCOUNT", 0)
        self.columns: dict[str, Column] = {}
        offset = 0
        for number in range(1, header.count("TFIELDS") + 1):
            column = Column.parse(number, offset, str(header.get(f"TFORM{number}", "")))
            self.columns.setdefault(str(header.get(f"TTYPE{number}", number)).upper(), column)
            offset += column.width
        if offset != self.width:
            raise ValueError(f"a table's columns take {offset} bytes, but its header says {self.width}")

    def chunks(self, nrow: int, row_bytes: int = 0) -> Iterator[slice]:
        step = max(CHUNK_BYTES // max(self.width, row_bytes), 1)
        return (slice(at, min(at + step, nrow)) for at in range(0, nrow, step))

    def read_rows(self, rows: Ints) -> Bytes:
        records = np.empty((rows.size, self.width), "u1")
        for first, part in runs(rows):
            read_into(self.fd, records[part], self.start + first * self.width)
        return records

    def write_rows(self, rows: Ints, records: Bytes) -> None:
        for first, part in runs(rows):
            write_at(self.fd, records[part], self.start + first * self.width)

    def read_columns(self, names: Iterable[str]) -> dict[str, Bytes]:
        """The bytes [row, byte] of those of the named columns that exist, in one pass."""
        wanted = {name: self.columns[name] for name in names if name in self.columns}
        places = np.flatnonzero(self._held_by(wanted.values()))
        spans = [own for own in np.split(places, np.flatnonzero(np.diff(places) > SKIP_BYTES) + 1) if own.size]
        sparse = self.width - sum(np.ptp(span) for span in spans) > SKIP_BYTES * len(spans)
        cells = np.empty((self.nrow, places.size), "u1")
        for part in self.chunks(self.nrow):
            rows = np.arange(part.start, part.stop)
            cells[part] = (self._read_spans(rows, spans) if sparse else self.read_rows(rows)).take(places, axis=1)
        starts = {name: np.searchsorted(places, column.offset) for name, column in wanted.items()}
        return {name: cells[:, start : start + wanted[name].width] for name, start in starts.items()}

    def _held_by(self, columns: Iterable[Column]) -> NDArray[np.bool_]:
        """Which bytes of a row belong to the columns."""
        held = np.zeros(self.width, bool)
        for column in columns:
            held[column.offset : column.offset + column.width] = True
        return held

    def _read_spans(self, rows: Ints, spans: Iterable[Ints]) -> Bytes:
        """Rows in which only the bytes from the first to the last of each span are read."""
        records = np.empty((rows.size, self.width), "u1")
        for span in spans:
            first, size = span[0], int(np.ptp(span)) + 1
            pieces = [os.pread(self.fd, size, at) for at in (self.start + first + rows * self.width).tolist()]
            records[:, first : first + size] = np.frombuffer(b"".join(pieces), "u1").reshape(rows.size, size)
        return records

    def cells(self, column: Column, own: Bytes, count: int) -> NDArray[Any]:
        """[row, count] values, from a column's `own` bytes and the heap; short cells end in zeros."""
        if not column.descriptor:
            return column.decode(own)[:, :count]
        cells = np.zeros((len(own), column.nbytes(count)), "u1")
        for stretch, offset in self._in_heap(column, own, cells):
            read_into(self.fd, stretch, offset)
        return column.decode(cells)[:, :count]

    def store(self, column: Column, records: Bytes, values: NDArray[Any]) -> None:
        """Put [row, element] values in `records`, or where their descriptors point."""
        own = column.within(records)
        if column.descriptor:
            for stretch, offset in self._in_heap(column, own, np.ascontiguousarray(column.encode(values))):
                write_at(self.fd, stretch, offset)
        elif column.code in "ED":  # the bytes are swapped on their way in
            own.view(column.dtype)[:, : values.shape[1]] = values
        else:
            cells = column.encode(values)
            own[:, : cells.shape[1]] = cells

    def _in_heap(self, column: Column, own: Bytes, cells: Bytes) -> Iterator[tuple[Bytes, int]]:
        """Each stretch of `cells` that lies in one piece in the file, and its offset there."""
        lengths, places = column.descriptors(own).astype(int).T
        sizes = np.minimum(column.nbytes(lengths), cells.shape[1])
        if min(lengths.min(), places.min()) < 0 or (sizes > self.end - self.heap - places)[sizes > 0].any():
            raise ValueError(f"damaged: a cell of column {column.number} lies outside its table")
        apart = (np.diff(places) != cells.shape[1]) | (sizes[:-1] < cells.shape[1])
        for start, stop in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(cells)]):
            yield cells[start:stop].reshape(-1)[: sizes[start:stop].sum()], self.heap + int(places[start])
