"""The choices for fitting one scan. Apart from the workflow, so that `--help` loads little."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.formatting import TITLE
from ivim_bnnet.io.priors import read_prior
from ivim_bnnet.io.text import decode
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import NAMED
lazy from ivim_bnnet.io.voxel_maps import with_maps_read


@dataclass(frozen=True)
class ScanOptions:
    """Everything but the files. A study applies one set to all its scans."""

    settings: Settings = Settings()
    checks: bool = True  # refuse data that contradict the b-values; if False, only warn
    exclude_volumes: tuple[int, ...] = ()  # counting from 0
    report: bool = True
    title: str = TITLE
    save_corrected: bool = False
    # Maps of these models' probabilities. True: of all that the acquisition can determine.
    compare_models: bool | tuple[str, ...] = False
    spectrum: bool = False

    def __post_init__(self) -> None:
        if not isinstance(named := self.compare_models, bool):
            names = tuple(get_model(x).name for x in ([named] if isinstance(named, str) else named))
            object.__setattr__(self, "compare_models", names or True)
        volumes = np.unique(self.exclude_volumes)
        if volumes.size and volumes.dtype.kind not in "iu":
            raise InputError(f"exclude_volumes takes whole numbers, not {self.exclude_volumes!r}.")
        object.__setattr__(self, "exclude_volumes", tuple(volumes.tolist()))
        try:
            self.title.encode()
        except UnicodeEncodeError:  # from a shell or a script that is not in UTF-8
            object.__setattr__(self, "title", decode(os.fsencode(self.title)))

    def changed(self, keywords: Mapping[str, Any]) -> tuple[ScanOptions, dict[str, Any]]:
        """These options with the keywords that name one of them or a setting, and the others."""
        others = with_maps_read(keywords)
        settings = {name: others.pop(name) for name in vars(self.settings) if name in others}
        own = {name: others.pop(name) for name in vars(self) if name in others}
        model = settings.get("model", self.settings.model)
        if isinstance(prior := settings.get("prior"), str | os.PathLike) and prior not in NAMED:
            settings["prior"] = read_prior(os.fspath(prior), get_model(model).name)
        chosen = replace(self, **own)
        return replace(chosen, settings=replace(chosen.settings, **settings)), others
