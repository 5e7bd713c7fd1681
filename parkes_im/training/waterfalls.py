"""Random waterfalls with a known truth, from no telescope in particular: what the shipped model is trained on.

Everything is drawn in batches on the training device. Each effect is present in some waterfalls only, and its
size and scales range over decades.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Waterfalls(NamedTuple):
    """[batch, cycle, channel]"""

    data: Tensor
    truth: Tensor  # float64, without the noise
    noise: Tensor  # its rms
    missing: Tensor


class RandomDraws:
    """Draws one value for each waterfall, shaped [batch, 1, 1] unless more is asked."""

    def __init__(self, batch: int, shape: tuple[int, int], seed: int, device: torch.device) -> None:
        self.batch, self.shape, self.device = batch, shape, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float = 0, high: float = 1, size: tuple[int, int] = (1, 1)) -> Tensor:
        return low + (high - low) * torch.rand(self.batch, *size, generator=self.generator, device=self.device)

    def decades(self, low: float, high: float, size: tuple[int, int] = (1, 1)) -> Tensor:
        return self.uniform(math.log(low), math.log(max(low, high)), size).exp()

    def chance(self, probability: float | Tensor, size: tuple[int, int] = (1, 1)) -> Tensor:
        return self.uniform(size=size) < probability

    def sometimes(self, probability: float, low: float, high: float) -> Tensor:
        return self.chance(probability) * self.decades(low, high)

    def normal(self, size: tuple[int, int] = (1, 1)) -> Tensor:
        return torch.randn(self.batch, *size, generator=self.generator, device=self.device)

    def steps(self, size: int) -> Tensor:
        return torch.arange(size, device=self.device, dtype=torch.float64)


def _standard(field: Tensor) -> Tensor:
    field = field - field.mean((1, 2), keepdim=True)
    return field / field.square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-30)


def _response(draw: RandomDraws, wavenumber: Tensor, size: int, slopes: tuple[float, float], blur: float) -> Tensor:
    """A power law past a knee, cut off like a beam with probability `blur`."""
    knee, width = draw.decades(0.3 / size, 0.15), draw.chance(blur) * draw.decades(0.5, min(size / 8, 25))
    power_law = (1 + (wavenumber / knee) ** 2) ** (-draw.uniform(*slopes) / 4)
    return power_law * torch.exp(-0.5 * (2 * math.pi * wavenumber * width) ** 2)


def curve(draw: RandomDraws, size: int, slopes: tuple[float, float] = (1, 7), blur: float = 0.3) -> Tensor:
    """A random sequence [batch, 1, size] of unit variance."""
    wavenumber = draw.steps(size + 1) / (2 * size)
    spectrum = torch.fft.rfft(draw.normal((1, 2 * size)).double()) * _response(draw, wavenumber, size, slopes, blur)
    return _standard(torch.fft.irfft(spectrum)[..., :size])


def slow_curve(draw: RandomDraws, size: int) -> Tensor:
    """A sequence with only a few turns, exactly smooth."""
    turns = draw.decades(0.05, 4) * draw.uniform(size=(6, 1))
    phase = 2 * math.pi * (turns * draw.steps(size) / size + draw.uniform(size=(6, 1)))
    return _standard((draw.normal((6, 1)) * phase.cos()).sum(1, keepdim=True))


def drift(draw: RandomDraws, size: int) -> Tensor:
    return torch.where(draw.chance(0.4), slow_curve(draw, size), curve(draw, size, (2.5, 7)))


def _features(draw: RandomDraws, size: int, widths: tuple[float, float], count: int) -> tuple[Tensor, Tensor]:
    """Distances, in their widths, from a few random places, and a heavy-tailed height for each."""
    width = draw.decades(*widths) * draw.decades(0.8, 1.25, (count, 1))
    distance = (draw.steps(size) - draw.uniform(0, size, (count, 1))) / width
    return distance, draw.chance(draw.uniform(0.1, 1), (count, 1)) * draw.decades(0.03, 1, (count, 1))


def bumps(draw: RandomDraws, size: int, widths: tuple[float, float]) -> Tensor:
    distance, height = _features(draw, size, widths, 12)
    return (height * torch.exp(-0.5 * distance**2)).sum(1, keepdim=True)


def jumps(draw: RandomDraws, size: int) -> Tensor:
    distance, height = _features(draw, size, (0.05, 4), 6)
    return (height * draw.normal((6, 1)) * distance.tanh()).sum(1, keepdim=True)


def periodic(draw: RandomDraws, size: int) -> Tensor:
    """A repeating shape: a filter bank's scallops, a sawtooth, a square wave or a few harmonics."""
    period = draw.decades(4, size / 4)
    period = torch.where(draw.chance(0.7), period.round(), period)
    phase = (draw.steps(size) / period + draw.uniform()) % 1
    order = draw.steps(5)[:, None] + 1
    harmonics = draw.normal((5, 1)) / order**1.5 * torch.cos(2 * math.pi * (order * phase + draw.uniform(size=(5, 1))))
    edged = torch.where(draw.chance(0.5), phase, (phase > 0.5).double())
    other = torch.where(draw.chance(0.3), edged, harmonics.sum(1, keepdim=True) / 2)
    return torch.where(draw.chance(0.55), -((2 * phase - 1).abs() ** draw.decades(1, 12)), other)


def ripple(draw: RandomDraws, size: int) -> Tensor:
    """Reflections: noise in a narrow range of delays."""
    wavenumber, delay = draw.steps(size + 1) / (2 * size), draw.decades(3 / size, 0.3)
    band = torch.exp(-0.5 * ((wavenumber - delay) / (delay * draw.decades(0.01, 0.5) + 0.3 / size)) ** 2)
    return _standard(torch.fft.irfft(torch.fft.rfft(draw.normal((1, 2 * size)).double()) * band)[..., :size])


def any_curve(draw: RandomDraws, size: int) -> Tensor:
    kind = draw.uniform()
    shaped = torch.where(kind < 0.12, ripple(draw, size), 3 * bumps(draw, size, (0.5, size / 15)))
    return torch.where(kind < 0.27, shaped, torch.where(kind < 0.5, slow_curve(draw, size), curve(draw, size, (0, 7))))


def log_bandpass(draw: RandomDraws) -> Tensor:
    size = draw.shape[1]
    from_edge = size / 2 - (draw.steps(size) - size / 2).abs()
    mild = torch.where(draw.chance(0.4), draw.decades(0.02, 0.3), 1)
    uneven = torch.exp(draw.sometimes(0.4, 0.1, 1) * drift(draw, size))
    return draw.decades(0.005, 0.6) * drift(draw, size) + mild * (
        draw.sometimes(0.5, 1e-4, 5e-2) * curve(draw, size, (0, 5), 0.2) * uneven
        + draw.sometimes(0.45, 1e-3, 0.3) * periodic(draw, size)
        + draw.sometimes(0.35, 3e-4, 0.15) * ripple(draw, size) * uneven
        + draw.sometimes(0.15, 3e-4, 0.05) * ripple(draw, size)
        + draw.sometimes(0.3, 3e-3, 1) * bumps(draw, size, (0.2, 0.8))  # steady carriers
        + draw.sometimes(0.2, 3e-3, 0.6) * jumps(draw, size)
        + draw.sometimes(0.25, 3e-3, 0.6) * bumps(draw, size, (0.3, 4)) * torch.where(draw.chance(0.7), 1, -1)
        - draw.sometimes(0.3, 0.2, 3)
        * torch.sigmoid((draw.uniform(-0.05, 0.1) - from_edge / size) / draw.decades(0.003, 0.04))
    )


def log_gain(draw: RandomDraws) -> Tensor:
    size = draw.shape[0]
    return (
        draw.sometimes(0.9, 2e-4, 5e-2) * curve(draw, size, (0.3, 3), 0.05)
        + draw.sometimes(0.4, 1e-3, 0.1) * drift(draw, size)
        + draw.sometimes(0.12, 2e-3, 0.2) * jumps(draw, size)
        + draw.sometimes(0.12, 1e-3, 0.2) * periodic(draw, size)
    ).mT


def standing_wave(draw: RandomDraws) -> Tensor:
    cycles, channels = draw.shape
    phase = draw.steps(channels) / draw.decades(5, channels) + draw.uniform()
    phase = 2 * math.pi * phase + draw.decades(0.03, 5) * drift(draw, cycles).mT
    envelope = 1 + draw.sometimes(0.5, 0.03, 0.5) * slow_curve(draw, channels)
    return (1 + draw.decades(0.02, 0.7) * curve(draw, cycles, (1.5, 7)).mT) * envelope * phase.cos()


def spectral_line(draw: RandomDraws) -> Tensor:
    cycles, channels = draw.shape
    width = draw.decades(0.7, channels / 12)
    centre = draw.uniform(0, channels) + width * draw.sometimes(0.8, 0.05, 3) * drift(draw, cycles).mT
    width = width * torch.exp(draw.sometimes(0.4, 0.03, 0.3) * drift(draw, cycles).mT)
    brightness = torch.exp(draw.decades(0.1, 1) * curve(draw, cycles, (1, 6)).mT)
    return brightness * torch.exp(-0.5 * ((draw.steps(channels) - centre) / width) ** 2)


def continuum(draw: RandomDraws) -> Tensor:
    """Sources and diffuse emission crossing a beam that narrows with frequency."""
    cycles, channels = draw.shape
    log_frequency = draw.decades(0.01, 0.6) * (draw.steps(channels) / channels - 0.5)
    sky = torch.where(draw.chance(0.6), 3 * bumps(draw, cycles, (1, 20)), curve(draw, cycles, (0.5, 4), 1.0))
    curvature = torch.diff(sky, n=2, prepend=sky[..., :1], append=sky[..., -1:])
    curvature[..., 0], curvature[..., -1] = curvature[..., 1], curvature[..., -2]
    index = draw.uniform(-3, 0.5) + draw.decades(0.02, 0.5) * curve(draw, cycles, (0.5, 4), 1.0).mT
    widening = draw.chance(0.5) * 0.3 * sky.std(-1, keepdim=True) * _standard(curvature).mT * log_frequency
    return (sky.mT + draw.uniform(0, 3) + widening) * torch.exp(index * log_frequency)


def field(draw: RandomDraws) -> Tensor:
    """A random field on both axes: separable or elliptical, sometimes sheared, patchy, or spiky like scintillation."""
    cycles, channels = draw.shape
    padded = cycles + cycles // 2, 2 * (channels * 3 // 4)
    in_time = torch.fft.fftfreq(padded[0], device=draw.device)[:, None]
    in_frequency = torch.fft.rfftfreq(padded[1], device=draw.device)
    separable = _response(draw, in_time, cycles, (1, 6), 0.3) * _response(draw, in_frequency, channels, (1, 6), 0.3)
    sheared = (in_time + draw.chance(0.3) * draw.normal() * in_frequency) * draw.decades(0.15, 6)
    elliptical = _response(draw, torch.hypot(sheared, in_frequency), max(draw.shape), (2, 7), 0.3)
    spectrum = torch.fft.rfft2(draw.normal(padded)) * torch.where(draw.chance(0.6), separable, elliptical)
    values = _standard(torch.fft.irfft2(spectrum)[:, :cycles, :channels])
    values = torch.where(draw.chance(0.2), _standard(torch.exp(draw.uniform(0.3, 1) * values)), values)
    patchy = draw.chance(0.25) * (
        drift(draw, channels) * draw.uniform() + drift(draw, cycles).mT * draw.uniform(0, 0.5)
    )
    return values * patchy.exp()


def _spans(draw: RandomDraws, size: int, length: Tensor) -> Tensor:
    """Stretches [batch, event, size] of the given lengths, at random places."""
    length = length.floor().clamp(1, size)
    start = ((size + 1 - length) * draw.uniform(size=(length.shape[1], 1))).floor()
    return ((draw.steps(size) >= start) & (draw.steps(size) < start + length)).float()


def rfi_mask(draw: RandomDraws, events: int = 400) -> Tensor:
    """Carriers, bursts, blocks, flickering transmitters, speckle and ragged blobs, over 2 to 45% of the samples."""
    cycles, channels = draw.shape
    each = (events, 1)
    carrier = draw.chance(draw.uniform(0, 0.45), each)
    burst = draw.chance(draw.uniform(0, 0.25), each) & ~carrier
    length = draw.decades(1, cycles, each)
    width = draw.decades(1, channels / 3, each)
    width = torch.minimum(width, draw.decades(0.003, 0.04) * cycles * channels / length)
    narrow = torch.minimum(draw.decades(3, 40) ** draw.uniform(size=each), width.new_tensor(channels / 16))
    brief = torch.minimum(draw.decades(2, 14) ** draw.uniform(size=each), width.new_tensor(cycles / 10))
    in_time = _spans(draw, cycles, torch.where(carrier, cycles, torch.where(burst, brief, length)))
    in_frequency = _spans(draw, channels, torch.where(burst, channels, torch.where(carrier, narrow, width)))
    duty = torch.where(draw.chance(draw.sometimes(0.5, 0.05, 0.6), each), draw.uniform(0.3, 1, each), 1)
    in_time = in_time * draw.chance(duty, (events, cycles))
    area = (in_time.mean(-1, keepdim=True) * in_frequency.mean(-1, keepdim=True)).cumsum(1)
    wanted = area - area[:, :1] < draw.uniform(0.02, 0.5)
    blobs = draw.chance(0.15) & (field(draw) > draw.uniform(1.3, 2.5))
    speckle = draw.chance(draw.decades(5e-4, 0.04), draw.shape)
    return ((in_time * wanted).mT @ in_frequency > 0) | blobs | speckle


def _structure(draw: RandomDraws) -> Tensor:
    """What varies on both axes, in units of the noise."""
    cycles, channels = draw.shape
    total = draw.sometimes(0.7, 0.1, 100) * continuum(draw)
    total += draw.sometimes(0.6, 0.1, 5) * field(draw) + draw.sometimes(0.3, 0.3, 60) * field(draw)
    for probability in (0.55, 0.2):
        total += draw.sometimes(probability, 0.2, 40) * standing_wave(draw)
    lines = draw.sometimes(0.35, 1, 200)
    for _ in range(4):
        total += lines * draw.sometimes(0.6, 0.1, 1) * spectral_line(draw)
    modes = draw.sometimes(0.55, 0.2, 60)
    for _ in range(5):
        total += modes * draw.sometimes(0.6, 0.03, 1) * any_curve(draw, cycles).mT * any_curve(draw, channels)
    # Interference that a flagger left behind.
    height = draw.sometimes(0.2, 1, 15) * draw.decades(0.1, 1, (12, 1))
    in_time = _spans(draw, cycles, draw.decades(1, cycles, (12, 1))) * (0.5 * draw.normal((12, cycles))).exp()
    return total + (height * in_time).mT @ _spans(draw, channels, draw.decades(1, channels / 20, (12, 1)))


def draw_waterfalls(batch: int, shape: tuple[int, int], seed: int, device: torch.device) -> Waterfalls:
    """Total power, calibrated spectra, cross-polarisation and noise-free skies, with masks."""
    draw = RandomDraws(batch, shape, seed, device)
    radiometer = draw.decades(2e-4, 2e-2)
    bandpass, gain, structure = log_bandpass(draw).exp(), log_gain(draw).exp(), _structure(draw)
    # Keep total power positive however strong the structure is.
    radiometer = torch.minimum(radiometer, 0.7 / (-structure).amax((1, 2), keepdim=True).clamp_min(1))
    power = gain * (1 + radiometer * structure)
    noise = radiometer * power * torch.exp(draw.sometimes(0.3, 0.05, 0.5) * any_curve(draw, shape[1]).clamp(-3, 4))

    kind = draw.uniform()
    calibrated, crossed, mock = kind < 0.2, (kind > 0.2) & (kind < 0.28), kind > 0.88
    # Dividing by an estimated bandpass prints its noise on every cycle.
    imprint = 1 + radiometer * draw.sometimes(0.7, 0.03, 0.3) * draw.normal((1, shape[1]))
    bandpass = torch.where(calibrated, imprint / power.mean(1, keepdim=True), bandpass)
    leakage = draw.decades(0.003, 0.3) * any_curve(draw, shape[1])
    truth = bandpass * torch.where(crossed, gain * (leakage + radiometer * structure), power) - calibrated.double()
    noise = noise * bandpass

    faint = draw.decades(1e-5, 1e-2)
    sky = draw.uniform(0, 10) + continuum(draw) + draw.decades(0.03, 1) * continuum(draw) + faint * field(draw)
    truth = torch.where(mock, sky, truth)
    noise = torch.where(mock, faint * draw.decades(1e-3, 1), noise)

    spikes = draw.chance(draw.sometimes(0.25, 1e-4, 1e-2), shape) * draw.decades(3, 15) * draw.uniform(size=shape)
    data = truth + noise * (draw.normal(shape) + spikes)
    return Waterfalls(data.float(), truth, noise.float(), rfi_mask(draw))
