"""A mock observation in FAST's own files. Its geometry goes through astropy, and shares nothing with the importer."""

from dataclasses import dataclass

import numpy as np
import openpyxl
from astropy import units as u
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.io import fits
from astropy.time import Time
from astropy.utils import iers

SECOND = 1.00663296
MJD = 59826.65  # 23:36 on 4 September 2022 in Beijing
RADIUS = 161.8  # m, from the sphere's centre to the feeds
SITE = EarthLocation.from_geodetic(106.85667, 25.65294, 1110)
AIR = {"pressure": 925 * u.hPa, "temperature": 15 * u.deg_C, "relative_humidity": 0.8, "obswl": 0.21 * u.m}
# Each feed as steps of 0.27 m along two axes of the hexagonal grid.
STEPS = [(0, 0), (-1, 0), (-1, 1), (0, 1), (1, 0), (1, -1), (0, -1), (-2, 0), (-2, 1), (-2, 2), (-1, 2), (0, 2), (1, 1),
         (2, 0), (2, -1), (2, -2), (1, -2), (0, -2), (-1, -1)]  # fmt: skip
FEEDS = 0.27 * np.array(STEPS) @ [1, np.exp(1j * np.pi / 3)]
COLUMNS = (
    "OBSNUM:K SCAN:K OBSTYPE:16A QUALITY:L UTOBS:D DATE-OBS:24A OBJ_RA:D OBJ_DEC:D OFF_RA:D OFF_DEC:D TSYS:D EXPOSURE:D"
    " NCHAN:K FREQ:D CHAN_BW:D BEAM_EFF:D PRESSURE:D TAMBIENT:D WINDSPD:D WINDDIR:D"
)
CABIN = "SysTime SDP_PhaPos_X SDP_PhaPos_Y SDP_PhaPos_Z SDP_SwtDPose_Y SDP_SwtDPose_P SDP_SwtDPose_R SDP_AngleM"


def tcal(beam, freq):
    """K [pol, channel]."""
    return np.array([[11.0], [12.0]]) * (1 + 0.01 * beam + 0.06 * np.sin(freq / 17e6 + beam))


def tsys(freq):
    return 20 + 3 * ((freq - 1.3e9) / 2e8) ** 2


def fwhm(freq):
    """Degrees."""
    return 2.82 / 60 * (freq / 1420e6) ** -0.68


def write_tcal(path, nchan=1024):
    freq = 1000 + 500 * (np.arange(nchan) + 0.5) / nchan
    table = np.stack([tcal(beam, 1e6 * freq).T for beam in range(1, 20)])
    columns = [
        fits.Column("FREQ", f"{nchan}D", array=freq[None]),
        fits.Column("TCAL", f"{table.size}E", dim=f"(2,{nchan},19)", array=table[None]),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(path)
    return path


@dataclass
class RawObservation:
    """By default a drift scan, ten degrees south of the zenith."""

    name: str = "FIELD_1_drift"
    rows: int = 60
    mjd: float = MJD
    rotation: float = np.radians(23.4)  # which spaces the beams' tracks evenly
    band: tuple = (1300e6, 1400e6)
    nchan: int = 64
    diode: tuple = (3, 2, 8)
    late: float = 0.0  # the share of a row by which the diode lags
    centre: np.ndarray | None = None  # [row, 3]

    def __post_init__(self):
        self.times = self.mjd + SECOND * np.arange(self.rows) / 86400
        self.width = (self.band[1] - self.band[0]) / self.nchan
        self.freq = self.band[0] + self.width * (np.arange(self.nchan) + 0.5)
        turned = FEEDS * np.exp(1j * self.rotation)
        self.feeds = np.column_stack([turned.real, turned.imag, np.zeros(19)])
        self.frame = AltAz(obstime=Time(self.times, format="mjd"), location=SITE, **AIR)
        if self.centre is None:
            self.centre = np.tile(RADIUS * np.array([0, np.sin(0.175), -np.cos(0.175)]), (self.rows, 1))

    def aim(self, beams, ra, dec):
        """Put the beam [row] on the position [row]."""
        with iers.conf.set_temp("auto_download", False):
            north, east, up = SkyCoord(ra, dec, unit="deg").transform_to(self.frame).cartesian.xyz.value
        self.centre = -RADIUS * np.column_stack([east, north, up]) - self.feeds[np.asarray(beams) - 1]

    def pointing(self):
        """SkyCoord [19, row]."""
        east, north, up = -(self.centre + self.feeds[:, None]).transpose(2, 0, 1)
        seen = SkyCoord(np.arctan2(east, north), np.arctan2(up, np.hypot(east, north)), unit="rad", frame=self.frame)
        with iers.conf.set_temp("auto_download", False):
            return seen.icrs

    @property
    def fired(self):
        """The share [row] of each row for which the diode is on."""
        delay, on, off = self.diode
        since = np.arange(-1, self.rows) - delay
        state = (since >= 0) & (since % (on + off) < on)
        return (1 - self.late) * state[1:] + self.late * state[:-1]

    def counts(self, beam, sky=0.0, gain=1.0, ripple=0.0):
        """[row, channel, 4] for antenna temperatures `sky` [row, channel], and a relative `gain` [row]."""
        rng = np.random.default_rng([beam, int(self.mjd * 1e5)])
        phase = np.cumsum(rng.normal(0, 0.1, (2, self.rows, 1)), axis=1)
        kelvin = tsys(self.freq) + sky + ripple * np.cos(2 * np.pi * self.freq / 1.08e6 + phase)
        kelvin = kelvin + tcal(beam, self.freq)[:, None] * self.fired[:, None]
        kelvin *= 1 + rng.standard_normal(kelvin.shape) / np.sqrt(self.width * SECOND)
        data = np.zeros((self.rows, self.nchan, 4), "f4")
        bandpass = 4e10 * (1 + 0.2 * np.sin(self.freq / 23e6 + beam))
        data[..., :2] = np.moveaxis(bandpass * np.reshape(gain, (-1, 1)) * kelvin, 0, -1)
        data[:, 0] *= 300
        return data

    def write_beam(self, folder, beam, data, rows_in_file=25):
        paths = []
        for number, start in enumerate(range(0, self.rows, rows_in_file), 1):
            part = data[start : start + rows_in_file]
            columns = [fits.Column(*column.split(":")) for column in COLUMNS.split()]
            columns.append(fits.Column("DATA", f"{4 * self.nchan}E", dim=f"(4,{self.nchan})", array=part))
            table = fits.BinTableHDU.from_columns(columns, name="SINGLE DISH")
            table.data["UTOBS"], table.data["EXPOSURE"] = self.times[start : start + len(part)], SECOND
            table.data["NCHAN"], table.data["CHAN_BW"] = self.nchan, self.width / 1e6
            table.data["FREQ"] = self.freq[0] / 1e6 - 0.000476837158203125 / 2
            paths.append(folder / f"{self.name}-M{beam:02d}_W_{number:04d}.fits")
            table.writeto(paths[-1], overwrite=True)
        return paths

    def write_cabin(self, folder, rows=slice(None)):
        book = openpyxl.Workbook()
        book.active.title = "整控-馈源舱数据"
        book.active.append(CABIN.split())
        local = Time(self.times + 1 / 3, format="mjd").iso
        for time, centre in zip(local[rows], self.centre[rows].tolist(), strict=True):
            book.active.append([str(time), *centre, 0, 0, 0, self.rotation])
        book.save(path := folder / f"{self.name}.xlsx")
        return path

    def write(self, folder, beams=(1, 8)):
        """Blank sky. Returns the spectra's paths and the cabin table's."""
        paths = [path for beam in beams for path in self.write_beam(folder, beam, self.counts(beam))]
        return paths, self.write_cabin(folder)


def point_source(pointing, place, jansky, freq):
    """Main-beam temperatures [..., channel] of a source of `jansky` [channel]."""
    response = 0.5 ** ((2 * pointing.separation(place).deg[..., None] / fwhm(freq)) ** 2)
    return 1.222e6 * jansky / (freq / 1e9 * fwhm(freq) * 3600) ** 2 * response
