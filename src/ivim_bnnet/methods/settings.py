"""Every choice that shapes a fit, checked once."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.registry import Method, get_method
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.derived import get_derived
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import PriorLike
from ivim_bnnet.physics.protocol import JITTER, MAX_VOLUMES
from ivim_bnnet.scan import Scan
from ivim_bnnet.voxel_map import VoxelMap

NOISES = ("auto", "rician", "gaussian")
STAGES = ("robust", "motion", "spatial")
MAPS = ("noise_map", "b_scale")
_MOST_FLOOR = 50.0  # sigmas: 64 coils have 11.3, and 16 averages of them 45
_B_SCALES = (0.25, 4.0)  # gradients are off by tens of percent at most
_ALWAYS_READ = ("method", "model", "prior", "max_b", "uncertain_percentile", "robust", "motion")


@dataclass(frozen=True)
class Settings:
    """The keywords of `Estimator`; docs/api.md describes each."""

    method: str = "bnnet"
    model: str = "biexp"
    prior: PriorLike | None = None  # None: the method's default
    noise: str = "auto"
    level: float = 0.9
    network: str | os.PathLike[str] | None = None
    seed: int = 0
    passes: int = 128
    max_b: float | None = None  # None: the model's own limit
    split_b: float = 200.0
    uncertain_percentile: float = 99.8
    # The whole-scan stages. None: on for an image, if the method gives a posterior.
    robust: bool | None = None
    motion: bool | None = None
    spatial: bool | None = None
    reference: int | None = None  # the volume whose position the maps have; None: the mean
    # What the user knows of the scan. A map becomes a VoxelMap.
    noise_map: Any = None
    floor: float | None = None
    b_scale: Any = None
    derived: Any = None  # names of further quantities. They become a tuple
    adc_b: Any = None  # the two b-values of the ADC; None: the lowest and the highest fitted

    def __post_init__(self) -> None:
        method = self.definition
        get_model(self.model)
        if self.noise not in NOISES:
            raise InputError(f"Unknown noise {self.noise!r}. Choose from: {', '.join(NOISES)}.")
        self._require("level", Real, 0.01, 0.999)
        self._require("seed", Integral, 0, 2**31 - 1)
        self._require("passes", Integral, 2, 4096)
        self._require("split_b", Real, 1, 1e5)
        self._require("uncertain_percentile", Real, 0, 100)
        if self.max_b is not None:
            self._require("max_b", Real, 1, float("inf"))
        for name in STAGES:
            if not isinstance(getattr(self, name), bool | np.bool_ | None):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.spatial and "spatial" not in method.reads:
            raise InputError(f"--spatial needs a posterior, which {self.method} does not give.")
        if self.robust and not method.weighted:
            raise InputError(f"--robust leaves samples out, and {self.method} needs them all.")
        if self.reference is not None:
            self._require("reference", Integral, 0, MAX_VOLUMES - 1)
            if not self._wants("motion"):
                raise InputError("--reference is a position for motion correction. Add --motion.")
        self._check_derived()
        self._check_given()

    def _check_derived(self) -> None:
        names = [self.derived] if isinstance(self.derived, str) else self.derived
        if not isinstance(names, Iterable | None):
            raise InputError(f"derived must be a list of names, not {names!r}.")
        unique = tuple(dict.fromkeys(get_derived(name).name for name in names or ()))
        object.__setattr__(self, "derived", unique or None)
        get_model(self.model).adding(unique, None)
        if self.adc_b is not None:
            try:
                low, high = sorted(map(float, self.adc_b))
            except TypeError, ValueError:
                low = high = 0
            if isinstance(self.adc_b, str) or not 0 <= low < high < math.inf:
                raise InputError(f"adc_b must be two different b-values, not {self.adc_b!r}.")
            object.__setattr__(self, "adc_b", (low, high))

    def model_for(self, fitted: Acquisition, more: Sequence[str] = ()) -> Model:
        """The model with the derived quantities, and with those of `more` that it gives."""
        model, shells = get_model(self.model), fitted.shells.values.tolist()
        if self.adc_b and self.adc_b[1] > (1 + JITTER) * fitted.bvals.max():
            raise InputError(
                f"adc_b reaches {self.adc_b[1]:g}, beyond the highest b-value that is fitted "
                f"({shells[-1]:g}), where the curve is not known."
            )
        names = dict.fromkeys([*filter(model.gives, more), *(self.derived or ())])
        return model.adding(list(names), self.adc_b or (shells[0], shells[-1]))

    def _check_given(self) -> None:
        for name in (*MAPS, "floor", "derived"):
            if getattr(self, name) is not None and name not in self.definition.reads:
                option = "--" + name.replace("_", "-")
                raise InputError(f"The {self.method} method makes no use of {option}.")
        for name in MAPS:
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, VoxelMap.of(given, name))
        if self.floor is not None:
            self._require("floor", Real, 0, _MOST_FLOOR)
            if self.floor and self.noise == "gaussian":
                raise InputError("Gaussian noise has no floor. Leave out --floor or --noise.")
        low, high = _B_SCALES
        if self.b_scale and not low <= np.median(self.b_scale.values) <= high:
            raise InputError(
                f"b_scale is the true b-value over the listed one, and so about 1, not "
                f"{np.median(self.b_scale.values):g}."
            )

    def map_on(self, scan: Scan, name: str) -> np.ndarray | None:
        """One of MAPS, for the voxels of `scan`."""
        given = getattr(self, name)
        return None if given is None else given.on(scan)

    def _require(self, name: str, kind: type, low: float, high: float) -> None:
        value = getattr(self, name)
        if not (isinstance(value, kind) and low <= getattr(self, name) <= high):
            what = "a whole number" if kind is Integral else "a number"
            raise InputError(f"{name} must be {what} from {low} to {high}, not {value!r}.")

    @property
    def definition(self) -> Method:
        """The method's entry in the registry."""
        return get_method(self.method)

    @property
    def chosen_prior(self) -> PriorLike:
        """The prior that was named, or the method's default."""
        return self.definition.default_prior if self.prior is None else self.prior

    def resolved(self, image: bool) -> Settings:
        """With each stage on or off, for an image or for independent curves."""
        stages: dict[str, Any] = {name: image and self._wants(name) for name in STAGES}
        return replace(self, reference=self.reference if image else None, **stages)

    def _wants(self, stage: str) -> bool:
        chosen = getattr(self, stage)
        return self.definition.posterior if chosen is None else bool(chosen)

    def in_use(self) -> dict[str, object]:
        """The settings that shape the voxel maps of this method, by name."""
        read = {*_ALWAYS_READ, *self.definition.reads, *(["reference"] if self.motion else [])}
        read = read | {"adc_b"} if self.derived else read - {"derived"}
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name in read}
