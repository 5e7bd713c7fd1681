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


class Dice:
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


def _response(dice: Dice, wavenumber: Tensor, size: int, slopes: tuple[float, float], blur: float) -> Tensor:
    """A power law past a knee, cut off like a beam with probability `blur`."""
    knee, width = dice.decades(0.3 / size, 0.15), dice.chance(blur) * dice.decades(0.5, min(size / 8, 25))
    power_law = (1 + (wavenumber / knee) ** 2) ** (-dice.uniform(*slopes) / 4)
    return power_law * torch.exp(-0.5 * (2 * math.pi * wavenumber * width) ** 2)


def curve(dice: Dice, size: int, slopes: tuple[float, float] = (1, 7), blur: float = 0.3) -> Tensor:
    """A random sequence [batch, 1, size] of unit variance."""
    wavenumber = dice.steps(size + 1) / (2 * size)
    spectrum = torch.fft.rfft(dice.normal((1, 2 * size)).double()) * _response(dice, wavenumber, size, slopes, blur)
    return _standard(torch.fft.irfft(spectrum)[..., :size])


def slow_curve(dice: Dice, size: int) -> Tensor:
    """A sequence with only a few turns, exactly smooth."""
    turns = dice.decades(0.05, 4) * dice.uniform(size=(6, 1))
    phase = 2 * math.pi * (turns * dice.steps(size) / size + dice.uniform(size=(6, 1)))
    return _standard((dice.normal((6, 1)) * phase.cos()).sum(1, keepdim=True))


def drift(dice: Dice, size: int) -> Tensor:
    return torch.where(dice.chance(0.4), slow_curve(dice, size), curve(dice, size, (2.5, 7)))


def _features(dice: Dice, size: int, widths: tuple[float, float], count: int) -> tuple[Tensor, Tensor]:
    """Distances, in their widths, from a few random places, and a heavy-tailed height for each."""
    width = dice.decades(*widths) * dice.decades(0.8, 1.25, (count, 1))
    distance = (dice.steps(size) - dice.uniform(0, size, (count, 1))) / width
    return distance, dice.chance(dice.uniform(0.1, 1), (count, 1)) * dice.decades(0.03, 1, (count, 1))


def bumps(dice: Dice, size: int, widths: tuple[float, float]) -> Tensor:
    distance, height = _features(dice, size, widths, 12)
    return (height * torch.exp(-0.5 * distance**2)).sum(1, keepdim=True)


def jumps(dice: Dice, size: int) -> Tensor:
    distance, height = _features(dice, size, (0.05, 4), 6)
    return (height * dice.normal((6, 1)) * distance.tanh()).sum(1, keepdim=True)


def periodic(dice: Dice, size: int) -> Tensor:
    """A repeating shape: a filter bank's scallops, a sawtooth, a square wave or a few harmonics."""
    period = dice.decades(4, size / 4)
    period = torch.where(dice.chance(0.7), period.round(), period)
    phase = (dice.steps(size) / period + dice.uniform()) % 1
    order = dice.steps(5)[:, None] + 1
    harmonics = dice.normal((5, 1)) / order**1.5 * torch.cos(2 * math.pi * (order * phase + dice.uniform(size=(5, 1))))
    edged = torch.where(dice.chance(0.5), phase, (phase > 0.5).double())
    other = torch.where(dice.chance(0.3), edged, harmonics.sum(1, keepdim=True) / 2)
    return torch.where(dice.chance(0.55), -((2 * phase - 1).abs() ** dice.decades(1, 12)), other)


def ripple(dice: Dice, size: int) -> Tensor:
    """Reflections: noise in a narrow range of delays."""
    wavenumber, delay = dice.steps(size + 1) / (2 * size), dice.decades(3 / size, 0.3)
    band = torch.exp(-0.5 * ((wavenumber - delay) / (delay * dice.decades(0.01, 0.5) + 0.3 / size)) ** 2)
    return _standard(torch.fft.irfft(torch.fft.rfft(dice.normal((1, 2 * size)).double()) * band)[..., :size])


def any_curve(dice: Dice, size: int) -> Tensor:
    kind = dice.uniform()
    shaped = torch.where(kind < 0.12, ripple(dice, size), 3 * bumps(dice, size, (0.5, size / 15)))
    return torch.where(kind < 0.27, shaped, torch.where(kind < 0.5, slow_curve(dice, size), curve(dice, size, (0, 7))))


def log_bandpass(dice: Dice) -> Tensor:
    size = dice.shape[1]
    from_edge = size / 2 - (dice.steps(size) - size / 2).abs()
    mild = torch.where(dice.chance(0.4), dice.decades(0.02, 0.3), 1)
    uneven = torch.exp(dice.sometimes(0.4, 0.1, 1) * drift(dice, size))
    return dice.decades(0.005, 0.6) * drift(dice, size) + mild * (
        dice.sometimes(0.5, 1e-4, 5e-2) * curve(dice, size, (0, 5), 0.2) * uneven
        + dice.sometimes(0.45, 1e-3, 0.3) * periodic(dice, size)
        + dice.sometimes(0.35, 3e-4, 0.15) * ripple(dice, size) * uneven
        + dice.sometimes(0.15, 3e-4, 0.05) * ripple(dice, size)
        + dice.sometimes(0.3, 3e-3, 1) * bumps(dice, size, (0.2, 0.8))  # steady carriers
        + dice.sometimes(0.2, 3e-3, 0.6) * jumps(dice, size)
        + dice.sometimes(0.25, 3e-3, 0.6) * bumps(dice, size, (0.3, 4)) * torch.where(dice.chance(0.7), 1, -1)
        - dice.sometimes(0.3, 0.2, 3)
        * torch.sigmoid((dice.uniform(-0.05, 0.1) - from_edge / size) / dice.decades(0.003, 0.04))
    )


def log_gain(dice: Dice) -> Tensor:
    size = dice.shape[0]
    return (
        dice.sometimes(0.9, 2e-4, 5e-2) * curve(dice, size, (0.3, 3), 0.05)
        + dice.sometimes(0.4, 1e-3, 0.1) * drift(dice, size)
        + dice.sometimes(0.12, 2e-3, 0.2) * jumps(dice, size)
        + dice.sometimes(0.12, 1e-3, 0.2) * periodic(dice, size)
    ).mT


def standing_wave(dice: Dice) -> Tensor:
    cycles, channels = dice.shape
    phase = dice.steps(channels) / dice.decades(5, channels) + dice.uniform()
    phase = 2 * math.pi * phase + dice.decades(0.03, 5) * drift(dice, cycles).mT
    envelope = 1 + dice.sometimes(0.5, 0.03, 0.5) * slow_curve(dice, channels)
    return (1 + dice.decades(0.02, 0.7) * curve(dice, cycles, (1.5, 7)).mT) * envelope * phase.cos()


def spectral_line(dice: Dice) -> Tensor:
    cycles, channels = dice.shape
    width = dice.decades(0.7, channels / 12)
    centre = dice.uniform(0, channels) + width * dice.sometimes(0.8, 0.05, 3) * drift(dice, cycles).mT
    width = width * torch.exp(dice.sometimes(0.4, 0.03, 0.3) * drift(dice, cycles).mT)
    brightness = torch.exp(dice.decades(0.1, 1) * curve(dice, cycles, (1, 6)).mT)
    return brightness * torch.exp(-0.5 * ((dice.steps(channels) - centre) / width) ** 2)


def continuum(dice: Dice) -> Tensor:
    """Sources and diffuse emission crossing a beam that narrows with frequency."""
    cycles, channels = dice.shape
    log_frequency = dice.decades(0.01, 0.6) * (dice.steps(channels) / channels - 0.5)
    sky = torch.where(dice.chance(0.6), 3 * bumps(dice, cycles, (1, 20)), curve(dice, cycles, (0.5, 4), 1.0))
    curvature = torch.diff(sky, n=2, prepend=sky[..., :1], append=sky[..., -1:])
    curvature[..., 0], curvature[..., -1] = curvature[..., 1], curvature[..., -2]
    index = dice.uniform(-3, 0.5) + dice.decades(0.02, 0.5) * curve(dice, cycles, (0.5, 4), 1.0).mT
    widening = dice.chance(0.5) * 0.3 * sky.std(-1, keepdim=True) * _standard(curvature).mT * log_frequency
    return (sky.mT + dice.uniform(0, 3) + widening) * torch.exp(index * log_frequency)


def field(dice: Dice) -> Tensor:
    """A random field on both axes: separable or elliptical, sometimes sheared, patchy, or spiky like scintillation."""
    cycles, channels = dice.shape
    padded = cycles + cycles // 2, 2 * (channels * 3 // 4)
    in_time = torch.fft.fftfreq(padded[0], device=dice.device)[:, None]
    in_frequency = torch.fft.rfftfreq(padded[1], device=dice.device)
    separable = _response(dice, in_time, cycles, (1, 6), 0.3) * _response(dice, in_frequency, channels, (1, 6), 0.3)
    sheared = (in_time + dice.chance(0.3) * dice.normal() * in_frequency) * dice.decades(0.15, 6)
    elliptical = _response(dice, torch.hypot(sheared, in_frequency), max(dice.shape), (2, 7), 0.3)
    spectrum = torch.fft.rfft2(dice.normal(padded)) * torch.where(dice.chance(0.6), separable, elliptical)
    values = _standard(torch.fft.irfft2(spectrum)[:, :cycles, :channels])
    values = torch.where(dice.chance(0.2), _standard(torch.exp(dice.uniform(0.3, 1) * values)), values)
    patchy = dice.chance(0.25) * (
        drift(dice, channels) * dice.uniform() + drift(dice, cycles).mT * dice.uniform(0, 0.5)
    )
    return values * patchy.exp()


def _spans(dice: Dice, size: int, length: Tensor) -> Tensor:
    """Stretches [batch, event, size] of the given lengths, at random places."""
    length = length.floor().clamp(1, size)
    start = ((size + 1 - length) * dice.uniform(size=(length.shape[1], 1))).floor()
    return ((dice.steps(size) >= start) & (dice.steps(size) < start + length)).float()


def rfi_mask(dice: Dice, events: int = 400) -> Tensor:
    """Carriers, bursts, blocks, flickering transmitters, speckle and ragged blobs, over 2 to 45% of the samples."""
    cycles, channels = dice.shape
    each = (events, 1)
    carrier = dice.chance(dice.uniform(0, 0.45), each)
    burst = dice.chance(dice.uniform(0, 0.25), each) & ~carrier
    length = dice.decades(1, cycles, each)
    width = dice.decades(1, channels / 3, each)
    width = torch.minimum(width, dice.decades(0.003, 0.04) * cycles * channels / length)
    narrow = torch.minimum(dice.decades(3, 40) ** dice.uniform(size=each), width.new_tensor(channels / 16))
    brief = torch.minimum(dice.decades(2, 14) ** dice.uniform(size=each), width.new_tensor(cycles / 10))
    in_time = _spans(dice, cycles, torch.where(carrier, cycles, torch.where(burst, brief, length)))
    in_frequency = _spans(dice, channels, torch.where(burst, channels, torch.where(carrier, narrow, width)))
    duty = torch.where(dice.chance(dice.sometimes(0.5, 0.05, 0.6), each), dice.uniform(0.3, 1, each), 1)
    in_time = in_time * dice.chance(duty, (events, cycles))
    area = (in_time.mean(-1, keepdim=True) * in_frequency.mean(-1, keepdim=True)).cumsum(1)
    wanted = area - area[:, :1] < dice.uniform(0.02, 0.5)
    blobs = dice.chance(0.15) & (field(dice) > dice.uniform(1.3, 2.5))
    speckle = dice.chance(dice.decades(5e-4, 0.04), dice.shape)
    return ((in_time * wanted).mT @ in_frequency > 0) | blobs | speckle


def _structure(dice: Dice) -> Tensor:
    """What varies on both axes, in units of the noise."""
    cycles, channels = dice.shape
    total = dice.sometimes(0.7, 0.1, 100) * continuum(dice)
    total += dice.sometimes(0.6, 0.1, 5) * field(dice) + dice.sometimes(0.3, 0.3, 60) * field(dice)
    for probability in (0.55, 0.2):
        total += dice.sometimes(probability, 0.2, 40) * standing_wave(dice)
    lines = dice.sometimes(0.35, 1, 200)
    for _ in range(4):
        total += lines * dice.sometimes(0.6, 0.1, 1) * spectral_line(dice)
    modes = dice.sometimes(0.55, 0.2, 60)
    for _ in range(5):
        total += modes * dice.sometimes(0.6, 0.03, 1) * any_curve(dice, cycles).mT * any_curve(dice, channels)
    # Interference that a flagger left behind.
    height = dice.sometimes(0.2, 1, 15) * dice.decades(0.1, 1, (12, 1))
    in_time = _spans(dice, cycles, dice.decades(1, cycles, (12, 1))) * (0.5 * dice.normal((12, cycles))).exp()
    return total + (height * in_time).mT @ _spans(dice, channels, dice.decades(1, channels / 20, (12, 1)))


def draw_waterfalls(batch: int, shape: tuple[int, int], seed: int, device: torch.device) -> Waterfalls:
    """Total power, calibrated spectra, cross-polarisation and noise-free skies, with masks."""
    dice = Dice(batch, shape, seed, device)
    radiometer = dice.decades(2e-4, 2e-2)
    bandpass, gain, structure = log_bandpass(dice).exp(), log_gain(dice).exp(), _structure(dice)
    # Keep total power positive however strong the structure is.
    radiometer = torch.minimum(radiometer, 0.7 / (-structure).amax((1, 2), keepdim=True).clamp_min(1))
    power = gain * (1 + radiometer * structure)
    noise = radiometer * power * torch.exp(dice.sometimes(0.3, 0.05, 0.5) * any_curve(dice, shape[1]).clamp(-3, 4))

    kind = dice.uniform()
    calibrated, crossed, mock = kind < 0.2, (kind > 0.2) & (kind < 0.28), kind > 0.88
    # Dividing by an estimated bandpass prints its noise on every cycle.
    imprint = 1 + radiometer * dice.sometimes(0.7, 0.03, 0.3) * dice.normal((1, shape[1]))
    bandpass = torch.where(calibrated, imprint / power.mean(1, keepdim=True), bandpass)
    leakage = dice.decades(0.003, 0.3) * any_curve(dice, shape[1])
    truth = bandpass * torch.where(crossed, gain * (leakage + radiometer * structure), power) - calibrated.double()
    noise = noise * bandpass

    faint = dice.decades(1e-5, 1e-2)
    sky = dice.uniform(0, 10) + continuum(dice) + dice.decades(0.03, 1) * continuum(dice) + faint * field(dice)
    truth = torch.where(mock, sky, truth)
    noise = torch.where(mock, faint * dice.decades(1e-3, 1), noise)

    spikes = dice.chance(dice.sometimes(0.25, 1e-4, 1e-2), shape) * dice.decades(3, 15) * dice.uniform(size=shape)
    data = truth + noise * (dice.normal(shape) + spikes)
    return Waterfalls(data.float(), truth, noise.float(), rfi_mask(dice))
