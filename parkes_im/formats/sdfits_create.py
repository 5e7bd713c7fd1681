"""Writing a new SDFITS file in either dialect."""

import tempfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.formats.conventions import DAY_S, FITS_POLS, GBT_SPECSYS, UNIX_EPOCH_MJD, geodetic, switching_phases
from parkes_im.formats.fits_bytes import (
    CHUNK_BYTES,
    Column,
    Header,
    Table,
    Value,
    copy_bytes,
    padded,
    printable,
    write_at,
)
from parkes_im.formats.rows import shares
from parkes_im.formats.sdfits_edit import fits_output
from parkes_im.scan import Floats, Ints, Layout, Scan

CODES = {name: code for code, name in FITS_POLS.items()}
# A frame's two axes, RADESYS and EQUINOX.
FRAMES = {
    "icrs": ("RA", "DEC", "FK5", 2000.0),
    "fk4": ("RA", "DEC", "FK4", 1950.0),
    "galactic": ("GLON", "GLAT", "", 0.0),
    "altaz": ("AZ", "EL", "", 0.0),
    "": ("RA", "DEC", "", 0.0),
}

Columns = dict[str, tuple[str, Any, str]]  # name: format, values for each row or for all, unit
Rows = tuple[dict[str, Value], Columns]  # with the keywords of the table that they belong in


def _text(value: str, width: int) -> tuple[str, Any, str]:
    return f"{max(width, len(printable(value)))}A", printable(value), ""


def _iso(mjd: Floats) -> Any:
    moments = np.datetime64(0, "us") + np.round((mjd - UNIX_EPOCH_MJD) * DAY_S * 1e6).astype("timedelta64[us]")
    return np.where(np.isfinite(mjd), np.datetime_as_string(moments), "")


def _axis(layout: Layout, beam: Ints, cycle: Ints) -> Columns:
    freq, last = layout.freq, layout.freq.size - 1
    step = (freq[-1] - freq[0]) / last if last else layout.channel_width
    offsets = np.linspace(freq[0], freq[-1], freq.size)
    offsets -= freq  # in place, as a long band may come a few cycles at a time
    if max(offsets.max(), -offsets.min()) > 0.25 * abs(step):
        raise TaskError(f"format: SDFITS cannot hold the unevenly spaced channels of window {layout.spw}; use ms")
    return {
        "FREQRES": ("1D", layout.channel_width, "Hz"),
        "BANDWID": ("1D", abs(step) * freq.size, "Hz"),
        "CRPIX1": ("1E", 1.0, ""),
        "CRVAL1": ("1D", freq[0] + (0 if layout.freq_offset is None else layout.freq_offset[beam, cycle]), "Hz"),
        "CDELT1": ("1D", step, "Hz"),
    }


def _samples(scan: Scan, at: tuple[Any, ...], flags: str, marks: bool) -> Columns:
    _, npol, ncycle, _ = scan.data.shape
    whole = len(scan.data) == 1 and np.shape(at[2]) == (ncycle, 1) and at[1] == list(range(npol))
    data, flagged = (each[0].swapaxes(0, 1) if whole else each[at] for each in (scan.data, scan.flagged))  # no copy
    count = data[0].size
    columns = {"DATA": (f"{count}{'E' if data.itemsize == 4 else 'D'}", data, scan.layout.unit)}
    columns[flags] = (f"{count}B", flagged, "")
    return columns | ({"RESTORED": (f"{count}B", scan.restored[at], "")} if marks else {})


def _parts(scan: Scan, cycle: Ints, npol: int) -> list[slice]:
    return shares(cycle.size, 8 * CHUNK_BYTES // (npol * scan.data[0, 0, 0].nbytes))


def _pol_runs(layout: Layout) -> list[list[int]]:
    """The polarisations in the order of their codes, cut where an evenly spaced axis cannot hold them."""
    order = sorted(range(len(layout.pols)), key=lambda pol: abs(CODES[layout.pols[pol]]))
    steps = set(np.diff([CODES[layout.pols[pol]] for pol in order]).tolist())
    return [order] if len(steps) <= 1 and 0 not in steps else [[pol] for pol in order]


def _atnf(scan: Scan, marks: bool, counts: Counter[Hashable]) -> Iterator[Rows]:
    """`counts` holds the cycles written so far: a scan may come as several blocks, and CYCLE must not fall in it."""
    layout = scan.layout
    lanes = [(layout.scan, layout.spw, layout.diode, layout.reference, beam) for beam in layout.beams]
    before = np.array([counts[lane] for lane in lanes])
    counts.update(dict.fromkeys(lanes, layout.mjd.size))
    lon, lat, radesys, equinox = FRAMES[layout.frame]
    for pols in _pol_runs(layout):
        codes, npol = [CODES[layout.pols[pol]] for pol in pols], len(pols)
        keywords: dict[str, Value] = {
            "TELESCOP": layout.telescope,
            **dict(zip(("OBSGEO-X", "OBSGEO-Y", "OBSGEO-Z"), layout.site or (), strict=False)),
            "CTYPE1": "FREQ", "CTYPE2": "STOKES", "CRPIX2": 1.0, "CRVAL2": float(codes[0]),
            "CDELT2": float(codes[1] - codes[0] if npol > 1 else np.sign(codes[0])),
            "CTYPE3": lon, "CRPIX3": 1.0, "CDELT3": -1.0, "CTYPE4": lat, "CRPIX4": 1.0, "CDELT4": 1.0,
            "SPECSYS": layout.specsys, "SSYSOBS": "TOPOCENT",
            **({"EQUINOX": equinox, "RADESYS": radesys} if lon == "RA" else {}),
            "TDIM": f"({layout.freq.size},{npol},1,1)",
        }  # fmt: skip
        cycles, beams = np.nonzero(layout.present[:, pols].any(1).T)
        for part in _parts(scan, cycles, npol):
            beam, cycle = beams[part], cycles[part]
            at, day = (beam[:, None], pols, cycle[:, None]), np.floor(layout.mjd[cycle])
            samples = _samples(scan, at, "FLAGGED", marks)
            columns: Columns = {
                "SCAN": ("1I" if abs(layout.scan) < 2**15 else "1J", layout.scan, ""),
                "CYCLE": ("1J", before[beam] + cycle + 1, ""),
                "DATE-OBS": ("10A", _iso(day), ""),
                "TIME": ("1D", (layout.mjd[cycle] - day) * DAY_S, "s"),
                "EXPOSURE": ("1E", layout.exposure[beam, cycle], "s"),
                "OBJECT": _text(layout.field, 32),
                "RESTFRQ": ("1D", layout.restfreq, "Hz"),
                "OBSMODE": _text(layout.intent, 64),
                "BEAM": ("1I", np.array(layout.beams)[beam], ""),
                "IF": ("1I", layout.spw + 1, ""),
                **_axis(layout, beam, cycle),
                "CRVAL3": ("1D", layout.lon[beam, cycle], "deg"),
                "CRVAL4": ("1D", layout.lat[beam, cycle], "deg"),
                "TSYS": (f"{npol}E", layout.tsys[at], "K"),
                "DATA": samples.pop("DATA"),
                "FLAGGED": samples.pop("FLAGGED"),
                "TCAL": (f"{npol}E", layout.tcal[at], "K"),
                "CAL": ("1A", "FT"[layout.diode], ""),  # the dialect has no columns of its own for these two
                "SIG": ("1A", "TF"[layout.reference], ""),
            }
            yield keywords, columns | samples


def _gbt(scan: Scan, marks: bool) -> Iterator[Rows]:
    layout = scan.layout
    lon, lat, radesys, equinox = FRAMES[layout.frame]
    keywords: dict[str, Value] = {"TELESCOP": layout.telescope, "CTYPE4": "STOKES"}
    keywords |= dict.fromkeys(("PROJID", "FRONTEND", "BACKEND"), "unknown")
    if layout.site:
        keywords.update(zip(("SITELONG", "SITELAT", "SITEELEV"), geodetic(layout.site), strict=True))
    frame, codes = GBT_SPECSYS.get(layout.specsys, layout.specsys), np.array([CODES[pol] for pol in layout.pols])
    cycles, beams, pols = np.nonzero(layout.present.transpose(2, 0, 1))
    for part in _parts(scan, cycles, 1):
        at = beam, pol, cycle = beams[part], pols[part], cycles[part]
        exposure, feed = layout.exposure[beam, cycle], np.array(layout.beams)[beam]
        duration = np.nan_to_num(np.fmax.reduce(layout.exposure))[cycle]  # one start for all beams
        start = layout.mjd[cycle] - switching_phases(layout.intent) * duration / 2 / DAY_S
        axis, samples = _axis(layout, beam, cycle), _samples(scan, at, "FLAGS", marks)
        if marks:  # dysh fails on a column of arrays that it does not know, unless the column declares no length
            samples["RESTORED"] = ("1QB", *samples["RESTORED"][1:])
        columns: Columns = {
            "OBJECT": _text(layout.field, 32),
            "BANDWID": axis.pop("BANDWID"),
            "DATE-OBS": ("26A", _iso(start), ""),
            "DURATION": ("1D", duration, "s"),
            "EXPOSURE": ("1D", exposure, "s"),
            "TSYS": ("1D", layout.tsys[at], "K"),
            "DATA": (*samples.pop("DATA")[:2], ""),  # other tools expect it in column 7
            "TDIM7": _text(f"({layout.freq.size},1,1,1)", 24),
            "TUNIT7": _text(layout.unit, 16),
            "CTYPE1": _text(f"FREQ-{frame}", 8),
            **axis,
            "CTYPE2": _text(lon, 4),
            "CRVAL2": ("1D", layout.lon[beam, cycle], "deg"),
            "CTYPE3": _text(lat, 4),
            "CRVAL3": ("1D", layout.lat[beam, cycle], "deg"),
            "CRVAL4": ("1I", codes[pol], ""),
            "SCAN": ("1J", layout.scan, ""),
            "OBSMODE": _text(layout.intent + ":" * (2 - layout.intent.count(":")), 64),  # dysh needs three fields
            "PROCSEQN": ("1I", 1, ""),
            "TCAL": ("1E", layout.tcal[at], "K"),
            "VELDEF": _text(f"RADI-{frame}", 8),
            "VFRAME": ("1D", 0.0, "m/s"),
            "RESTFREQ": ("1D", layout.restfreq, "Hz"),
            "VELOCITY": ("1D", 0.0, "m/s"),
            "AZIMUTH": ("1D", layout.lon[beam, cycle] if layout.frame == "altaz" else np.nan, "deg"),
            "ELEVATIO": ("1D", layout.lat[beam, cycle] if layout.frame == "altaz" else np.nan, "deg"),
            "EQUINOX": ("1D", equinox, ""),
            "RADESYS": _text(radesys, 8),
            "FEED": ("1J", feed, ""),  # dysh leaves a lone column of its type, here SCAN, big-endian and then fails
            "SIG": ("1A", "TF"[layout.reference], ""),
            "CAL": ("1A", "FT"[layout.diode], ""),
            "IFNUM": ("1I", layout.spw, ""),
            "PLNUM": ("1I", pol, ""),
            "FDNUM": ("1I", feed - 1, ""),
            # The middle, from the midnight before DATE-OBS: which phases share an integration is not always known.
            "TIME": ("1D", (layout.mjd[cycle] - np.floor(start + 5e-7 / DAY_S)) * DAY_S, "s"),
        }
        yield keywords, columns | samples


def _header(keywords: dict[str, Value], columns: Columns) -> Header:
    width = sum(Column.parse(0, 0, form).width for form, _, _ in columns.values())
    cards: dict[str, Value] = {
        "XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": width, "NAXIS2": 0, "PCOUNT": 0, "GCOUNT": 1,
        "TFIELDS": len(columns), "EXTNAME": "SINGLE DISH", "NMATRIX": 1,
    }  # fmt: skip
    for number, (name, (form, _, unit)) in enumerate(columns.items(), 1):
        cards |= {f"TTYPE{number}": name, f"TFORM{number}": form} | ({f"TUNIT{number}": unit} if unit else {})
        if "TDIM" in keywords and name in ("DATA", "FLAGGED", "RESTORED"):
            cards[f"TDIM{number}"] = keywords["TDIM"]
    return Header().update(cards | {key: value for key, value in keywords.items() if key != "TDIM"})


class GrowingTable:
    """A table whose rows go to a place in one file, and whose heap goes to another, until they are put together."""

    def __init__(self, header: Header, fd: int, start: int, heap: IO[bytes]) -> None:
        self.table, self.heap = Table(fd, header, start), heap

    def append(self, columns: Columns) -> None:
        table, nrow = self.table, len(columns["DATA"][1])
        records = np.empty((nrow, table.width), "u1")
        for name, (_, values, _) in columns.items():
            column = table.columns[name]
            own = column.within(records)
            if column.descriptor:
                lengths = np.full(nrow, values[0].size)
                column.descriptors(own)[:] = np.c_[lengths, self.heap.tell() + np.cumsum(lengths) - lengths]
                self.heap.write(values.tobytes())
            elif column.code == "A":
                own.view(f"S{column.repeat}")[:, 0] = values
            elif np.ndim(values) == 3:  # they may be a transposed view, which reshaping would copy
                own.view(column.dtype).reshape(values.shape)[:] = values
            else:
                own.view(column.dtype)[:] = np.reshape(values, (-1, column.repeat))
        write_at(table.fd, records, table.start + table.nrow * table.width)
        table.nrow += nrow

    def put(self, fd: int, start: int) -> int:
        """Write the whole HDU at `start`, and return where it ends."""
        table, heap = self.table, self.heap.tell()
        self.heap.flush()
        write_at(fd, table.header.update({"NAXIS2": table.nrow, "PCOUNT": heap}).encode(), start)
        start, rows = start + table.header.size(), table.nrow * table.width
        if table.fd != fd:
            copy_bytes(table.fd, 0, rows, fd, start)
        copy_bytes(self.heap.fileno(), 0, heap, fd, start + rows)
        write_at(fd, bytes(padded(rows + heap) - rows - heap), start + rows + heap)
        return start + padded(rows + heap)


def create(path: Path, scans: Iterable[Scan], dialect: str, history: Sequence[str], marks: bool) -> None:
    """Rows that differ in shape or keywords go in different tables; all but the first wait in temporary files."""
    primary = Header().update({"SIMPLE": True, "BITPIX": 8, "NAXIS": 0, "EXTEND": True, "ORIGIN": "parkes_im"})
    primary.update({"TELESCOP": ""})
    for line in history:
        primary.add_history(line)
    tables: dict[Any, GrowingTable] = {}
    counts = Counter[Hashable]()
    with ExitStack() as stack:

        def spool() -> IO[bytes]:
            return stack.enter_context(tempfile.TemporaryFile(dir=path.parent))

        fd, at = stack.enter_context(fits_output(path)).fileno(), primary.size()
        for scan in scans:
            primary.update({"TELESCOP": scan.layout.telescope})
            for keywords, columns in _atnf(scan, marks, counts) if dialect == "atnf" else _gbt(scan, marks):
                key = *keywords.items(), *((form, unit) for form, _, unit in columns.values())
                if key not in tables:
                    header = _header(keywords, columns)
                    place = (spool().fileno(), 0) if tables else (fd, at + header.size())
                    tables[key] = GrowingTable(header, *place, spool())
                tables[key].append(columns)
        write_at(fd, primary.encode(), 0)
        for table in tables.values():
            at = table.put(fd, at)
