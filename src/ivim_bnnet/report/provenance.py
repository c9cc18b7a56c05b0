"""What was done: the settings, and a paragraph for a paper's methods section."""

from collections.abc import Mapping
from importlib.metadata import version

from ivim_bnnet.physics.model import Parameter
from ivim_bnnet.physics.protocol import describe
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.result import Fit

_BNNET = "Zhang et al., ISMRM 2023, abstract 3876"
_METHODS = {
    "bnnet": "a Monte-Carlo-dropout network (after " + _BNNET + ") whose {passes} passes were "
    "weighted by their posterior probability under {noise} noise",
    "bnnet-paper": "IVIM-BNNET (" + _BNNET + "), a self-supervised network evaluated {passes} "
    "times with dropout",
    "ivim-net": "IVIM-NET (Kaandorp et al., Magn Reson Med 2021, doi:10.1002/mrm.28852), a "
    "self-supervised network",
    "bayes": "Bayesian inference under {noise} noise",
    "lsq": "bounded non-linear least squares",
    "segmented": "a segmented fit, with D from b ≥ {split_b:g} s/mm² and f from its intercept",
}
_ROLE_OF_PRIOR = {"bnnet": "The prior was", "bayes": "The prior was"}
_ROLE_OF_PRIOR |= dict.fromkeys(("lsq", "segmented"), "The bounds were")


def methods_paragraph(fit: Fit, regions: bool) -> str:
    """The analysis in a few sentences."""
    settings, bvals = fit.settings, fit.bvals[fit.used]
    method = _METHODS[settings.method].format(
        passes=settings.passes, noise=fit.noise.title(), split_b=settings.split_b
    )
    sentences = [
        f"Diffusion-weighted images ({bvals.size} volumes; b = {describe(bvals)} s/mm²) were "
        f"analysed with ivim-bnnet {version('ivim-bnnet')}.",
        f"The model S(b) = {fit.model.formula} was fitted to each voxel by {method}.",
    ]
    if not fit.used.all():
        sentences.append(f"Volumes at b = {describe(fit.bvals[~fit.used])} s/mm² were left out.")
    if role := _ROLE_OF_PRIOR.get(settings.method):
        sentences.append(f"{role}: {_ranges(fit, shapes='prior' in role)}.")
    if fit.calibrated:
        sentences.append(f"Voxels are given with {settings.level * 100:g}% credible intervals.")
    elif settings.method == "bnnet-paper":
        sentences.append("The spread of the passes is not a calibrated interval.")
    if regions:
        floor = ", allowing for the Rician noise floor" if fit.noise == "rician" else ""
        sentences.append(
            f"Each region's mean signal was fitted by weighted least squares{floor}; "
            f"{settings.level * 100:g}% confidence intervals are from the profile likelihood, with "
            "the noise estimated from that fit's residuals."
        )
    return " ".join(sentences)


def settings_table(fit: Fit) -> dict[str, str]:
    """Every choice that shaped the fit. File paths stay out: they often hold a patient's name."""
    settings = fit.settings
    table = {
        "method": settings.method,
        "model": fit.model.name,
        "prior": _ranges(fit, shapes=settings.method not in ("lsq", "segmented")),
        "noise": fit.noise + (" (chosen from the data)" if settings.noise == "auto" else ""),
        "level": f"{settings.level:g}",
        "seed": str(settings.seed),
        "max-b": f"{settings.max_b or fit.model.max_b:g}",
        "uncertain-percentile": f"{settings.uncertain_percentile:g}",
    }
    if settings.method in ("bnnet", "bnnet-paper"):
        table["passes"] = str(settings.passes)
    if settings.method == "segmented":
        table["split-b"] = f"{settings.split_b:g}"
    details = {name.replace("_", "-"): _plain(value) for name, value in fit.details.items()}
    return table | details | {"version": version("ivim-bnnet")}


def _plain(value: object) -> str:
    if isinstance(value, Mapping):  # its lists and tables are left to fit.json
        short = {name: each for name, each in value.items() if isinstance(each, str | int | float)}
        return ", ".join(f"{name} {_plain(each)}" for name, each in short.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _ranges(fit: Fit, shapes: bool) -> str:
    return "; ".join(_range(p, fit.prior[p.name], shapes) for p in fit.model.parameters)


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
