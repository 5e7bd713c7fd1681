"""Everything about a survey's maps that its headers decide, fixed before any sample is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parkes_im import sky
from parkes_im.errors import TaskError, naming
from parkes_im.imaging import footprint
from parkes_im.imaging.axis import Axis, band, lattice
from parkes_im.imaging.cube import Cube
from parkes_im.imaging.grids import HealpixGrid, WcsGrid, healpix, healpix_cell, nside_for
from parkes_im.imaging.kernels import Kernel
from parkes_im.imaging.settings import MapSettings
from parkes_im.imaging.splits import Split
from parkes_im.imaging.targets import Targets, choose_targets
from parkes_im.parallel import usable_memory
from parkes_im.provenance import Processing, Source, common_state
from parkes_im.scan import Floats, Ints, Layout, Site
from parkes_im.telescopes import find_telescope, site_of

MAX_FIELDS = 99
_PIXELS_PER_BEAM = 3
_DOPPLER_RANGE = 3.4e-4  # the Earth and the Sun together move at up to 50 km/s either way


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """The grids, channels and beam of a survey's maps, and which spectra go into them; from `plan_maps`."""

    settings: MapSettings
    axis: Axis
    span: tuple[int, int]  # the first channel that is filled, and the one past the last
    sphere: HealpixGrid
    images: tuple[WcsGrid, ...]  # one a field
    kernel: Kernel
    beam: Floats  # [channel], FWHM in degrees
    tsys: float  # K, for blocks that have none
    processing: Processing
    specsys: str
    restfreq: float
    telescope: str
    targets: Targets
    split: Split
    origins: Mapping[str, str]

    def includes(self, layout: Layout) -> bool:
        return self.targets.includes(layout)


def plan_maps(sources: Sequence[Source], settings: MapSettings, like: Cube | None = None) -> Plan:
    """Choose the grids and channels for all of `sources`, or take them from the cube `like`."""
    targets = choose_targets(sources)
    kept = [[located(layout, settings) for layout in source.layouts if targets.includes(layout)] for source in sources]
    blocks = [(source.name, layout) for source, layouts in zip(sources, kept, strict=True) for layout in layouts]
    if not blocks:
        raise TaskError(f"{sources[0].name}: holds no spectra to map")
    processing = {**common_state(sources, kept), **settings.record()}
    name, first = blocks[0]
    specsys = like.specsys if like else sky.SPECSYS.get(settings.outframe or "BARY", first.specsys)
    with naming(name):
        axis = _axis_like(like, first, settings) if like else lattice(first, settings.width, settings.interpolation)
    tracks, tsys = [], []
    spans: set[tuple[int, int]] = set()
    for source, layout in blocks:
        with naming(source):
            vectors = sky.pointing(layout)
            known = np.isfinite(vectors[..., 0])
            start, stride = axis.place(layout, sky.doppler(layout, vectors, specsys))
            low, high = axis.spanned(layout, start[known], stride[known])
            tracks.append(sky.convert(vectors, "icrs", like.grid.frame if like else settings.frame))
            spans |= {(low.min(), high.min()), (low.max(), high.max())}
            values = layout.valid_tsys[:, layout.stokes_i]
            tsys += [np.median(values[values > 0])] if (values > 0).any() else []
    drift = max((np.ptp(layout.freq_offset) for _, layout in blocks if layout.freq_offset is not None), default=0)
    with naming(name):
        span = _shared_span(axis, np.array(list(spans)), float(drift))
        if not like:
            axis = replace(axis, edge=axis.edge + span[0] * axis.step, size=span[1] - span[0])
            span = 0, axis.size
        beam = beam_widths(axis.freq, settings, first.telescope)
        _refuse_other_beams(blocks, axis.freq, beam, settings)
        if not beam.min() > 0:
            raise TaskError("spectra cannot be gridded with beamfwhm=0")
        points = np.concatenate([track[np.isfinite(track[..., 0])] for track in tracks])
        sphere, images, kernel = _grids(points, float(np.median(beam)), settings, like)
        _refuse_oversize(axis, sphere, images, settings)
        split = Split.plan(settings, blocks, tracks, sphere.nside)
    return Plan(
        settings=settings,
        axis=axis,
        span=span,
        sphere=sphere,
        images=images,
        kernel=kernel,
        beam=beam,
        tsys=float(np.median(tsys)) if tsys else 1.0,
        processing=processing,
        specsys=specsys,
        restfreq=first.restfreq,
        telescope=first.telescope,
        targets=targets,
        split=split,
        origins={source.name: source.origin or source.name for source in sources},
    )


def located(layout: Layout, settings: MapSettings) -> Layout:
    """The layout with the telescope and site that the user gave, or that its name implies."""
    name = settings.telescope or layout.telescope
    site = Site(*settings.site) if settings.site else site_of(name, layout.site)
    return replace(layout, telescope=name, site=site)


def beam_widths(freq: Floats, settings: MapSettings, telescope: str) -> Floats:
    """FWHM in degrees at each frequency."""
    if settings.beamfwhm is not None:
        ratio = np.nan_to_num(freq / (settings.beamfreq or np.median(freq)), nan=1)
        return settings.beamfwhm * ratio ** (-1 if settings.beamindex is None else settings.beamindex)
    if (known := find_telescope(settings.telescope or telescope)) and known.beams and np.isfinite(freq).all():
        return known.fwhm(freq, settings.beamindex)
    raise TaskError(f"the beam of the telescope {telescope!r} is not known; give beamfwhm=, such as 22.3arcmin")


def _refuse_other_beams(
    blocks: Sequence[tuple[str, Layout]], freq: Floats, beam: Floats, settings: MapSettings
) -> None:
    """A cube declares one beam, which its power spectrum is divided by."""
    for telescope, source in {layout.telescope: source for source, layout in blocks}.items():
        known = find_telescope(telescope)
        if known and known.beams and not np.allclose(beam_widths(freq, settings, telescope), beam):
            raise TaskError(f"has another beam than {source}, from {telescope}; map them apart, or give beamfwhm=")


def _axis_like(like: Cube, layout: Layout, settings: MapSettings) -> Axis:
    if not np.isfinite(like.freq).all():
        raise TaskError("cannot be gridded like maps that have no frequencies")
    width = max(1, round(like.channel_width / band(layout)[1]))
    own = lattice(layout, width, settings.interpolation)
    return replace(own, edge=like.freq.min() - like.channel_width / 2, step=like.channel_width, size=like.freq.size)


def _shared_span(axis: Axis, spans: Ints, drift: float) -> tuple[int, int]:
    """The first channel to fill and the one past the last, from those of each kind of spectrum [kind, 2].

    Edge channels that Doppler shifts, or a `drift` in Hz, leave to only some of the spectra are dropped. They
    would hold another mix of scans than the rest, which foreground removal cannot take out.
    """
    first, last = spans.T
    if last.max() - first.min() > max(1024, 4 * np.sum(last - first)):
        raise TaskError("the spectral windows lie too far apart for one cube; choose one with spw=")
    margin = 1 + (_DOPPLER_RANGE * axis.edge + drift) / axis.step
    low, high = first[first <= first.min() + margin].max(), last[last >= last.max() - margin].min()
    if 2 * (high - low) < last.max() - first.min():  # a band little wider than the shifts is kept whole
        low, high = first.min(), last.max()
    return int(low), int(high)


def _grids(
    vectors: Floats, beam: float, settings: MapSettings, like: Cube | None
) -> tuple[HealpixGrid, tuple[WcsGrid, ...], Kernel]:
    given = like.grid if like else None
    frame = given.frame if given else settings.frame
    nside = given.nside if isinstance(given, HealpixGrid) else settings.nside or nside_for(beam / _PIXELS_PER_BEAM)
    cell = settings.cell or float(f"{beam / _PIXELS_PER_BEAM:.2g}")
    kernel = Kernel(0.0 if settings.gridfunction == "box" else 2 * (settings.gwidth or beam / 4))
    for size in (healpix_cell(nside), cell) if settings.images else (healpix_cell(nside),):
        if kernel.fwhm and not 0.5 <= kernel.fwhm / size <= 20:
            raise TaskError(
                f"a kernel {kernel.fwhm * 60:.3g} arcmin wide does not suit pixels of {size * 60:.3g} arcmin; "
                "change gwidth, cell or nside, or give gridfunction=box"
            )
    occupied, examples = np.unique(healpix(nside).vec2pix(vectors), return_index=True)
    sphere = HealpixGrid(nside, footprint.widen(nside, occupied, kernel.reach(0)), frame)
    if isinstance(given, WcsGrid) or not settings.images:
        return sphere, (given,) if isinstance(given, WcsGrid) else (), kernel
    points = vectors[examples]
    parts = [points] if settings.centre else [points[field] for field in footprint.fields(points, beam)]
    if len(parts) > MAX_FIELDS:
        raise TaskError(f"the pointings form {len(parts)} separate fields, over {MAX_FIELDS}; select some with field=")
    margin = max(kernel.reach(0) / 2, cell / 2) + healpix_cell(nside) / 2
    return sphere, tuple(footprint.image_grid(part, frame, cell, margin, settings) for part in parts), kernel


def _refuse_oversize(axis: Axis, sphere: HealpixGrid, images: Sequence[WcsGrid], settings: MapSettings) -> None:
    pixels = sphere.size * (1 if settings.split == "none" else 1 + settings.nsplit) + sum(
        image.size for image in images
    )
    needed, memory = 48 * pixels * axis.size, usable_memory()
    if needed > memory:
        raise TaskError(
            f"maps of {pixels} pixels and {axis.size} channels need {needed / 1e9:.0f} GB, and there are "
            f"{memory / 1e9:.0f}; give a larger width or select fewer channels"
        )
