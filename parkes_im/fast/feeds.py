"""Where FAST's 19 beams point, from the measured place and attitude of its feed cabin."""

from dataclasses import dataclass

import erfa
import numpy as np
from scipy.spatial.transform import Rotation

from parkes_im import sky
from parkes_im.errors import TaskError
from parkes_im.scan import Floats, Mask, make_layout
from parkes_im.telescopes import site_of

PITCH = 0.27  # m between neighbouring feeds
_RADII = PITCH * np.r_[0, [1] * 6, [2, np.sqrt(3)] * 6]
_ANGLES = np.radians(np.r_[0, 180 - 60 * np.arange(6), 180 - 30 * np.arange(12)])
FEEDS = _RADII[:, None] * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros(19)])  # in the receiver's frame
WEATHER = 925.0, 15.0, 0.8  # hPa, Celsius and relative humidity; the files record none
MAX_GAP = 2 / 86400  # days between a spectrum and the table's nearest row
MAX_CREEP = 2e-3  # m/s for a parked cabin; tracking takes 0.011


@dataclass(frozen=True, eq=False)
class CabinTrack:
    """The rows of feed-cabin tables, in order of time."""

    mjd: Floats  # [row], UTC
    centre: Floats  # [row, 3]: beam 1's feed, in metres east, north and up from the centre of the reflector's sphere
    attitude: Floats  # [row, 4]: the platform's yaw, pitch and roll, and the receiver's rotation, in radians

    def covers(self, mjd: Floats) -> Mask:
        after = np.searchsorted(self.mjd, mjd).clip(max=self.mjd.size - 1)
        return np.minimum(np.abs(self.mjd[after] - mjd), np.abs(mjd - self.mjd[(after - 1).clip(0)])) <= MAX_GAP

    def parked_rows(self, mjd: Floats) -> Floats:
        """For times that the table does not cover, the time of the row before; the cabin must be at rest there."""
        before = np.searchsorted(self.mjd, mjd) - 1
        if (before < 0).any():
            raise TaskError("outside=parked: the spectra begin before the table does")
        for row in np.unique(before):
            earlier = np.searchsorted(self.mjd, self.mjd[row] - 20 / 86400)
            moved = np.linalg.norm(self.centre[row] - self.centre[earlier])
            if not moved < MAX_CREEP * 86400 * (self.mjd[row] - self.mjd[earlier]):
                raise TaskError("outside=parked: the cabin is still moving where its table ends")
        return self.mjd[before]

    def horizontal(self, mjd: Floats) -> tuple[Floats, Floats]:
        """Observed azimuth and zenith angle [19, time], in radians. A beam points away from its feed."""
        centre, attitude = (
            np.column_stack([np.interp(mjd, self.mjd, column) for column in values.T])
            for values in (self.centre, np.unwrap(self.attitude, axis=0))
        )
        turn = Rotation.from_euler("ZYX", attitude[:, :3]) * Rotation.from_euler("Z", attitude[:, 3:])
        east, north, up = -(centre.T[:, None] + np.einsum("tij,bj->ibt", turn.as_matrix(), FEEDS))
        return np.arctan2(east, north), np.arctan2(np.hypot(east, north), up)

    def pointing(self, mjd: Floats, *, parked: bool = False) -> tuple[Floats, Floats]:
        """ICRS RA and Dec [19, time] in degrees; NaN at times outside the table, unless the cabin was `parked`."""
        covered, when = self.covers(mjd), mjd.copy()
        if parked:
            when[~covered] = self.parked_rows(mjd[~covered])
        azimuth, zenith = self.horizontal(when)
        linear, cubic = erfa.refco(*WEATHER, 2.1e5)
        zenith += linear * np.tan(zenith) + cubic * np.tan(zenith) ** 3
        place = {"lon": np.degrees(azimuth), "lat": 90 - np.degrees(zenith), "frame": "altaz", "site": site_of("FAST")}
        ra, dec = sky.lon_lat(sky.pointing(make_layout((19, 1, mjd.size, 1), mjd=mjd, **place)))
        return np.where(covered | parked, ra, np.nan), np.where(covered | parked, dec, np.nan)
