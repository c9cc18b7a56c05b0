"""The choices that shape the training of a published network."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ivim_bnnet.errors import InputError
from ivim_bnnet.networks.published.network import PLACEMENTS
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import PriorLike, resolve_prior
from ivim_bnnet.physics.simulation import PUBLISHED_SNRS

REVISION = 1  # raise it when the same recipe gives another network, to retire cached ones
MAX_WIDTH = 512
IVIM_NET_DROPOUT = 0.1


class TrainingSchedule(NamedTuple):
    """Adam's learning rate, and how long it runs unless validation stops it."""

    learning_rate: float
    cycle: bool  # rise to that rate and fall again, instead of holding it
    batches: int  # an epoch
    epochs: int


SCHEDULES = {
    "one-cycle": TrainingSchedule(1e-3, cycle=True, batches=250, epochs=20),
    "published": TrainingSchedule(3e-5, cycle=False, batches=500, epochs=1000),
}
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "bnnet-paper": {},
    "ivim-net": {"dropout": IVIM_NET_DROPOUT, "snr": PUBLISHED_SNRS},
}


@dataclass(frozen=True)
class Recipe:
    """The defaults are IVIM-BNNET's; docs/networks.md describes each field."""

    dropout: float = 0.4
    placement: str = "inner"
    width: int | None = None  # None: the number of inputs
    depth: int = 2
    snr: tuple[float, ...] = (50,)  # several are mixed in equal shares
    prior: PriorLike = "paper"
    noise: str = "gaussian"
    schedule: str = "one-cycle"
    epochs: int | None = None  # None: the schedule's own limit
    seed: int = 0

    def __post_init__(self) -> None:
        rules = {
            "dropout": (0 <= self.dropout <= 0.95, "from 0 to 0.95"),
            "placement": (self.placement in PLACEMENTS, " or ".join(PLACEMENTS)),
            "width": (self.width is None or 2 <= self.width <= MAX_WIDTH, f"2 to {MAX_WIDTH}"),
            "depth": (1 <= self.depth <= 8, "1 to 8"),
            "snr": (len(self.snr) and all(1 <= snr <= 1e6 for snr in self.snr), "1 to 1e6"),
            "schedule": (self.schedule in SCHEDULES, " or ".join(SCHEDULES)),
            "epochs": (self.epochs is None or 1 <= self.epochs <= 10_000, "1 to 10000"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")
        if self.depth == 1 and self.placement == "inner" and self.dropout:
            raise InputError(
                "With one hidden layer there is no inner one to drop units from. Use "
                "--placement all, or --dropout 0."
            )

    @classmethod
    def for_method(cls, method: str, **choices: Any) -> Recipe:
        """The recipe of `ivim-net` or `bnnet-paper`, changed by the choices that are not None."""
        named = {name: value for name, value in choices.items() if value is not None}
        return cls(**METHOD_DEFAULTS[method] | named)

    def settings(self) -> dict[str, Any]:
        """The recipe in plain values, for the network's file and its name in the cache."""
        prior = resolve_prior(self.prior, get_model("biexp"))
        return vars(self) | {
            "snr": [float(snr) for snr in self.snr],
            "prior": {name: asdict(span) for name, span in prior.items()},
            "revision": REVISION,
        }
