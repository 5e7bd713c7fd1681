"""Pictures of cubes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from parkes_im.imaging import footprint
from parkes_im.imaging.cube import Cube
from parkes_im.sky import lon_lat, unit_vectors

_MAX_SIDE = 1000


def draw_map(axes: Axes, cube: Cube, channel: int | None = None) -> None:
    """One channel of the cube's largest field; by default the best-measured one near the middle of the band."""
    if channel is None:
        depth = cube.measured.sum(1)
        good = np.flatnonzero(depth >= 0.8 * depth.max())
        channel = int(good[good.size // 2])
    grid, values = cube.grid, cube.data[channel]
    seen = grid.vectors[cube.valid.any(0)]
    fields = footprint.fields(seen, max(np.nan_to_num(cube.beam[channel]), 3 * grid.cell))
    lon, lat = lon_lat(seen[fields[0]])
    middle = footprint.middle(seen[fields[0]])[0]
    lon = (lon - middle + 180) % 360 - 180 + middle
    squeeze = max(np.cos(np.radians(lat.mean())), 0.1)
    extent = (
        lon.max() + grid.cell / squeeze,
        lon.min() - grid.cell / squeeze,
        lat.min() - grid.cell,
        lat.max() + grid.cell,
    )
    columns, rows = (int(min(3 * abs(b - a) / grid.cell, _MAX_SIDE)) for a, b in (extent[:2], extent[2:]))
    x, y = np.meshgrid(np.linspace(*extent[:2], columns), np.linspace(*extent[2:], rows))
    places = grid.locate(unit_vectors(x.ravel(), y.ravel())).reshape(x.shape)
    picture = np.where(places >= 0, values[places], np.nan)

    low, high = np.nanpercentile(picture, [1, 99]) if np.isfinite(picture).any() else (0, 1)
    image = axes.imshow(picture, origin="lower", extent=extent, aspect=1 / squeeze, vmin=low, vmax=high)
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.03, 1)))
    bar.set_label(cube.unit or "no unit", parse_math=False)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 6) % 360:g}"))
    names = ("Galactic longitude", "Galactic latitude") if grid.frame == "galactic" else ("RA", "Dec")
    title = f"{cube.freq[channel] / 1e6:.3f} MHz" if np.isfinite(cube.freq[channel]) else f"Map {channel}"
    if len(fields) > 1:
        title += f", the largest of {len(fields)} fields"
    axes.set(xlabel=f"{names[0]} (deg)", ylabel=f"{names[1]} (deg)", title=title)
