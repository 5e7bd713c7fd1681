"""What is tried, and on how much data."""

from dataclasses import dataclass, field

from parkes_im.foregrounds.settings import Method


@dataclass(frozen=True, kw_only=True)
class Scale:
    """Everything that the results depend on."""

    width: int  # of the networks: channels after the stem
    niter: int
    batchsize: int
    patch: int  # the side of the patches; the ablation halves and doubles it
    nchan: int
    train_scans: int  # each of one beam, and two patches long
    test_scans: int  # with steady standing waves, and as many with drifting ones
    rms_patches: int  # how many patches of each test scan are also cleaned
    mock_size: int  # pointings along RA and along Dec
    mock_span: float = 30.0  # degrees
    seed: int = 0
    nseeds: int = 1  # trainings of each network, on the same data


SCALES = {
    "tiny": Scale(
        width=4, niter=2, batchsize=2, patch=32, nchan=120, train_scans=3, test_scans=4, rms_patches=1, mock_size=24,
        mock_span=8.0,
    ),
    "small": Scale(
        width=8, niter=400, batchsize=4, patch=64, nchan=1080, train_scans=16, test_scans=8, rms_patches=8,
        mock_size=64, mock_span=15.0, nseeds=2,
    ),
    "medium": Scale(
        width=64, niter=5000, batchsize=4, patch=256, nchan=1080, train_scans=32, test_scans=16, rms_patches=2,
        mock_size=256,
    ),
    "paper": Scale(
        width=64, niter=300_000, batchsize=16, patch=256, nchan=1080, train_scans=750, test_scans=200, rms_patches=8,
        mock_size=512,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Network:
    """LaMa-dilated, trained on the simulated Parkes survey with the whole of the paper's loss, but for one change."""

    arch: str = "dilated"
    weights: dict[str, float] = field(default_factory=dict)
    patch_factor: float = 1.0
    on_mock: bool = False


ARCHITECTURES = ("dilated", "regular", "fourier", "big")
ABLATIONS = ("no-adversarial", "no-perceptual", "no-features", "no-r1")
NETWORKS = {
    **{arch: Network(arch) for arch in ARCHITECTURES},
    **{name: Network(weights={name.removeprefix("no-"): 0.0}) for name in ABLATIONS},
    "half-patch": Network(patch_factor=0.5),
    "double-patch": Network(patch_factor=2.0),
    "mock": Network(on_mock=True),
}
OTHERS = ("smooth", "default", "dpss")  # the fills set beside the paper's

# An experiment is named KIND-FILL. Those of one fill run in one process, in this order.
EXPERIMENTS = (
    *(f"train-{name}" for name in NETWORKS),
    *(f"fills-{name}" for name in (*NETWORKS, *OTHERS, "mean") if name != "mock"),
    *(f"rms-{name}" for name in ("none", "dilated", *OTHERS)),
    *(f"cl-{name}" for name in ("none", "mock", *OTHERS)),
)


def repeats(nseeds: int) -> list[str]:
    """The experiments again for each further seed, as KIND-NETWORK.2 and so on."""
    again = [name for name in EXPERIMENTS if name.split("-", 1)[1] in NETWORKS and not name.startswith("rms-")]
    return [f"{name}.{number}" for number in range(2, nseeds + 1) for name in again]


def unnumbered(name: str) -> str:
    return name.partition(".")[0]


METHODS: tuple[Method, ...] = ("poly", "svd", "ica")
MODE_SWEEP = (1, 2, 4, 8, 16)
FRACTION_EDGES = (0.0, 0.1, 0.2, 0.3, 0.4)  # of the bins of flagged fraction; the paper drops patches past the last
AVERAGED_CHANNELS = 20

LABELS = {
    "dilated": "LaMa-dilated",
    "regular": "LaMa-regular",
    "fourier": "LaMa-Fourier",
    "big": "big-LaMa",
    "no-adversarial": "No adversarial loss",
    "no-perceptual": "No perceptual loss",
    "no-features": "No feature matching",
    "no-r1": "No R1 penalty",
    "half-patch": "Patches of half the side",
    "double-patch": "Patches of twice the side",
    "mock": "LaMa-dilated, trained on the mock",
    "smooth": "Smooth model alone",
    "default": "Default model",
    "dpss": "DPSS",
    "mean": "Cycle mean",
    "unrestored": "Gaps given no weight",
    "rfi-free": "No RFI",
}
