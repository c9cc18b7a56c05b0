"""What was done: the settings, and a paragraph for a paper's methods section."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

import numpy as np

from ivim_bnnet.analysis.narrative import ANISOTROPY, nouns
from ivim_bnnet.formatting import count, numbered, percent
from ivim_bnnet.methods.settings import MAPS
from ivim_bnnet.physics.acquisition import COLUMNS
from ivim_bnnet.physics.model import Parameter, Role
from ivim_bnnet.physics.protocol import describe
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import FitData

_REGISTRATIONS = {None: "deformable", "slices": "slice-wise"}  # the other kinds go by their names
_ROLES = {"prior": "The prior was", "bounds": "The bounds were"}


def methods_paragraph(fit: FitData, regions: bool, excluded: Sequence[int] = ()) -> str:
    """The analysis in a few sentences. `excluded` are volumes that the user took out."""
    image = fit.status.ndim > 1
    noun, part = nouns(fit)
    data = "Diffusion-weighted images" if image else count(fit.status.size, "diffusion decay curve")
    sentences = [
        f"{data} ({_protocol(fit, part)}) {'was' if fit.status.shape == (1,) else 'were'} "
        f"analysed with ivim-bnnet {version('ivim-bnnet')}."
    ]
    if len(excluded):
        verb = "was" if len(excluded) == 1 else "were"
        which = numbered(part, excluded).capitalize()
        sentences.append(f"{which} of the input, counted from 0, {verb} excluded beforehand.")
    if not fit.used.all():
        above = describe(fit.bvals[~fit.used])
        sentences.append(f"{part.capitalize()}s at b = {above} s/mm² were left out.")
    inside = int(np.count_nonzero(fit.status & int(Status.OUTSIDE_MASK) == 0))
    if inside < fit.status.size:
        sentences.append(f"The fit was limited to a mask of {count(inside, noun)}.")
    sentences += [*_stages(fit), *_fitting(fit, noun)]
    if regions:
        measured = (noise := fit.corrections.noise) is not None and not noise.denoised
        shared = " that include errors shared by neighbouring voxels" * measured
        sentences.append(
            "Region values are posterior means from the mean signal of each region's samples that "
            f"were kept, with {fit.settings.level * 100:g}% credible intervals{shared}. "
            "Signal models were compared in each region by their marginal likelihoods."
        )
    return " ".join(sentences)


def _protocol(fit: FitData, part: str) -> str:
    acquisition = fit.acquisition[fit.used]
    b = acquisition.bvals
    # Scanners that report each volume's own b-value would fill the paragraph.
    exact = np.unique(b).size <= 1.5 * acquisition.shells.values.size
    shells = (
        f"b = {describe(b)}" if exact else f"nominal b = {describe(acquisition.shells.nominal)}"
    )
    parts = [count(b.size, part), f"{shells} s/mm²"]
    for name, column in COLUMNS.items():
        if (values := acquisition.columns.get(name)) is None:
            continue
        if values.ndim == 1:
            distinct = [f"{x:g}" for x in np.unique(values)]
            listed = (
                ", ".join(distinct) if len(distinct) < 7 else f"{distinct[0]} to {distinct[-1]}"
            )
            parts.append(f"{column.words}: {listed}{column.unit}")
        elif name in fit.model.columns:
            along = acquisition.directions[acquisition.directions.any(axis=1)]
            axes = np.round(along[:, :, None] * along[:, None], 2) + 0.0
            parts.append(count(len(np.unique(axes, axis=0)), "gradient direction"))
    return "; ".join(parts)


def _stages(fit: FitData) -> Iterator[str]:
    found = fit.corrections
    if found.missing and (
        share := found.missing.absent + found.missing.clipped + found.missing.thresholded
    ):
        yield f"Missing, clipped or thresholded samples ({percent(share)} in tissue) were left out."
    if found.dropouts:
        yield (
            "Signal dropouts were detected from each voxel's neighbourhood and left out of the "
            f"likelihood, which rejected {percent(found.dropouts.share)} of the samples in tissue."
        )
    if (motion := found.motion) and motion.corrected:
        moved, reference = motion.displacement_mm, motion.reference
        place = (
            "their mean position" if reference is None else f"the position of volume {reference}"
        )
        yield (
            f"Motion was corrected by {_REGISTRATIONS.get(motion.kind, motion.kind)} registration "
            f"of all volumes to {place} (median "
            f"RMS displacement {np.median(moved):.1f} mm, largest {max(moved):.1f} mm)."
        )
    elif motion:
        yield "The volumes showed no motion worth correcting, and were not registered."
    elif fit.status.ndim > 1:
        yield "No motion correction was applied."
    if (noise := found.noise) and noise.denoised:
        yield "The images appeared to have been denoised, so their noise could not be measured."
    elif noise:
        floor = f"the noise floor ({noise.floor:.1f} σ, from {noise.floor_from})"
        measured = "Thermal noise" + ("" if noise.floor_from == "none" else f", {floor}")
        yield f"{measured} and errors shared by neighbouring voxels were measured from the scan."
    if noise and noise.drift:
        yield f"A signal drift of {percent(abs(noise.drift))} was removed."
    if found.anisotropy:
        yield ANISOTROPY


def _fitting(fit: FitData, noun: str) -> Iterator[str]:
    settings, method = fit.settings, fit.settings.definition
    how = method.description.format(**vars(settings))
    noise = f" under {fit.noise.title()} noise" if method.posterior else ""
    yield f"The model S(b) = {fit.model.formula} was fitted to each {noun} by {how}{noise}."
    if role := _ROLES.get(method.prior_role):
        yield f"{role}: {_ranges(fit)}."
    if fit.corrections.smoothed:
        yield "Each voxel's posterior was then informed by its neighbours."
    elif noun == "voxel":
        yield "No spatial prior was used."
    if fit.calibrated:
        yield f"Estimates are posterior means with {settings.level * 100:g}% credible intervals."
    elif method.posterior:
        yield "Estimates are posterior means, and their intervals are not calibrated."
    elif method.caveat:
        yield method.caveat


def settings_table(fit: FitData) -> dict[str, str]:
    """Every choice that shaped the fit. File paths stay out: they often hold a patient's name."""
    settings = fit.settings
    used = settings.in_use()
    plain = {
        "prior": _ranges(fit),
        "noise": fit.noise + (" (chosen from the data)" if settings.noise == "auto" else ""),
        "network": "the default" if settings.network is None else "from a file",
        "max_b": settings.max_b or fit.model.max_b,
        "adc_b": fit.model.adc_b or "not used",
        "reference": "the mean position" if settings.reference is None else settings.reference,
    }
    plain |= {name: given.described for name in MAPS if (given := getattr(settings, name))}
    plain |= {name: "not given" for name in (*MAPS, "floor") if getattr(settings, name) is None}
    table = {name: plain.get(name, value) for name, value in used.items()} | dict(fit.details)
    shown = {name.replace("_", "-"): _plain(value) for name, value in table.items()}
    return shown | {"version": version("ivim-bnnet")}


def _plain(value: object) -> str:
    if isinstance(value, Mapping):  # its lists and tables are left to fit.json
        short = {name: each for name, each in value.items() if isinstance(each, str | int | float)}
        return ", ".join(f"{name} {_plain(each)}" for name, each in short.items())
    if isinstance(value, tuple):
        return ", ".join(map(_plain, value))
    if isinstance(value, bool | np.bool_):
        return "on" if value else "off"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _ranges(fit: FitData) -> str:
    shapes = fit.settings.definition.prior_role != "bounds"
    shown = [p for p in fit.model.parameters if p.role is not Role.INTERNAL]
    return "; ".join(_range(p, fit.prior[p.name], shapes) for p in shown)


def _range(parameter: Parameter, span: Range, shape: bool) -> str:
    unit = "" if parameter.unit == "fraction" else parameter.unit
    text = f"{parameter.label} {span.low:g} to {span.high:g} {unit}".strip()
    if not shape:
        return text
    density = "log-uniform" if span.log else "uniform"
    if span.beta != (1, 1):
        density = f"Beta{span.beta}" + (" on a logarithmic axis" if span.log else "")
    atom = f" with a probability of {span.at_low:g} at {span.low:g}" if span.at_low else ""
    return f"{text}, {density}{atom}"
