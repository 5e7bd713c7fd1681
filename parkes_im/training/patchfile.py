"""The HDF5 file of training patches, written and read a patch at a time. Its layout is in docs/training.md."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args
from zlib import crc32

import h5py
import numpy as np

from parkes_im.errors import TaskError
from parkes_im.restoration.flatten import flattened
from parkes_im.scan import Floats, Mask

FORMAT = "parkes_im patches"
VERSION = 1
CHUNK_CYCLES = 32  # chunks past the end of a short patch are never written, and take no room
OPEN_FILES = 64

Split = Literal["train", "valid"]


class StoredPatch(NamedTuple):
    data: Floats  # [cycle, channel]
    missing: Mask


class Origin(NamedTuple):
    """The waterfall that a patch was cut from."""

    file: str = ""
    scan: int = 0
    spw: int = 0
    beam: int = 1
    pol: str = ""


_ORIGIN = [("file", h5py.string_dtype()), ("scan", "i8"), ("spw", "i4"), ("beam", "i4"), ("pol", "S4")]
_ORIGIN += [("cycle", "i8"), ("channel", "i8")]


@contextmanager
def creating(
    path: Path, size: int, history: str
) -> Iterator[Callable[[Split, StoredPatch, Floats, Origin, tuple[int, int]], None]]:
    """Make a file, and give the function that adds a patch with its flattened values, its origin and its corner."""
    with h5py.File(path, "w", rdcc_nbytes=0) as file:  # with no cache, a full disk fails at the write
        file.attrs.update(format=FORMAT, version=VERSION, size=size, history=history)
        square = {
            "shape": (0, size, size),
            "maxshape": (None, size, size),
            "chunks": (1, min(size, CHUNK_CYCLES), size),
        }
        for split in get_args(Split):
            group = file.create_group(split)
            group.create_dataset("data", dtype="f4", **square)
            group.create_dataset("flat", dtype="f2", **square)
            group.create_dataset("missing", dtype="u1", fillvalue=1, compression="gzip", compression_opts=1, **square)
            group.create_dataset("shape", (0, 2), "i4", maxshape=(None, 2))
            group.create_dataset("level", (0,), "f8", maxshape=(None,))
            group.create_dataset("origin", (0,), _ORIGIN, maxshape=(None,))
        groups = {split: dict(file[split]) for split in get_args(Split)}

        def add(split: Split, patch: StoredPatch, flat: Floats, origin: Origin, corner: tuple[int, int]) -> None:
            group, (cycles, channels) = groups[split], patch.data.shape
            number = len(group["shape"])
            for dataset in group.values():
                dataset.resize(number + 1, axis=0)
            # Float64 data keep their precision as float32 differences from their mean.
            level = patch.data[~patch.missing].mean() if patch.data.itemsize > 4 else 0.0
            group["data"][number, :cycles, :channels] = np.where(patch.missing, level, patch.data) - level
            group["flat"][number, :cycles, :channels] = flat.astype("f2")
            group["missing"][number, :cycles, :channels] = patch.missing.astype("u1")
            group["shape"][number], group["level"][number] = (cycles, channels), level
            group["origin"][number] = (os.fsencode(origin.file), *origin[1:], *corner)

        yield add


@lru_cache(OPEN_FILES)
def _opened(path: Path, split: Split, process: int) -> dict[str, h5py.Dataset]:
    """A process must not share the handles of the one it was forked from."""
    return dict(h5py.File(path, rdcc_nbytes=0)[split])


class Patches:
    """The training or the validation patches of some files. Only their shapes and levels are held in memory.

    With `flat`, they hold what the smooth model of their waterfall leaves.
    """

    def __init__(self, paths: Sequence[Path], split: Split, flat: bool = False) -> None:
        self.paths, self.split, self.flat = list(paths), split, flat
        sizes, shapes, levels, marks = zip(*(self._index(path) for path in self.paths), strict=True)
        self.size = max(sizes)
        self.shapes, self.levels = np.concatenate(shapes), np.concatenate(levels)
        self.starts = np.cumsum([0, *map(len, shapes)])
        self.fingerprint = f"{len(self)} patches ({crc32(b''.join(marks)):08x})"

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, number: int) -> StoredPatch:
        missing = self.missing(number)
        if self.flat:
            with suppress(KeyError):
                return StoredPatch(self._read("flat", number).astype("f4"), missing)
        data, level = self._read("data", number), self.levels[number]
        data = np.where(missing, 0.0, data + level) if level else data
        # The files of release 0.1.0 have no flattened values, so each of their patches is fitted by itself.
        return StoredPatch(flattened(data, missing) if self.flat else data, missing)

    def missing(self, number: int) -> Mask:
        return self._read("missing", number) != 0

    @staticmethod
    def close() -> None:
        """Let go of the files, so that they can be replaced. They are opened again on demand."""
        _opened.cache_clear()

    def _read(self, name: str, number: int) -> Floats:
        which = int(np.searchsorted(self.starts, number, side="right")) - 1
        cycles, channels = self.shapes[number]
        try:
            datasets = _opened(self.paths[which], self.split, os.getpid())
            return datasets[name][number - self.starts[which], :cycles, :channels]
        except OSError as error:
            raise TaskError(f"{self.paths[which]}: cannot read a patch; the file is damaged or gone") from error

    def _index(self, path: Path) -> tuple[int, Floats, Floats, bytes]:
        """A file's patch size, the shapes and levels of its patches, and bytes that tell it from other files."""
        try:
            with h5py.File(path) as file:
                if file.attrs["format"] != FORMAT:
                    raise KeyError("format")
                if file.attrs["version"] > VERSION:
                    raise TaskError(f"{path}: written by a later release of parkes_im")
                group = file[self.split]
                shapes = group["shape"][:]
                marks = shapes.tobytes() + group["data"][:1].tobytes() + group["origin"]["channel"].tobytes()
                return int(file.attrs["size"]), shapes, group["level"][:], marks
        except (OSError, KeyError) as error:
            raise TaskError(
                f"{path}: not a readable file of patches; extract_patches makes one from spectra"
            ) from error
