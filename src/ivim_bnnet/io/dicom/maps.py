"""Writes a fit as DICOM Parametric Maps, in the study and frame of reference of its source."""

import re
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from nibabel import orientations
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom.series import DicomScan
from ivim_bnnet.io.images.directions import LPS_TO_RAS
from ivim_bnnet.methods.registry import Method
from ivim_bnnet.physics.model import Model, Quantity, Role
from ivim_bnnet.result import FitData

PROGRAM = "ivim-bnnet"
_SCHEME = "99IVIMBNNET"  # a private coding scheme, for what DICOM has no code for

# By the roles of a model's parameters: the standard has codes for these two models only.
_MODELS = {
    (Role.DIFFUSION,): codes.DCM.MonoExponentialDiffusionModel,
    (Role.DIFFUSION, Role.FRACTION, Role.PERFUSION): codes.DCM.BiExponentialIVIMDiffusionModel,
}
_QUANTITIES = {
    (Role.DIFFUSION, "mm²/s"): codes.DCM.SlowDiffusionCoefficient,
    (Role.PERFUSION, "mm²/s"): codes.DCM.FastDiffusionCoefficient,
    (Role.FRACTION, "fraction"): codes.DCM.FastDiffusionCoefficientFraction,
    (Role.OTHER, "signal"): codes.DCM.MRSignalIntensity,
}
_UNITS = {
    "mm²/s": codes.UCUM.SquareMillimeterPerSecond,
    "signal": codes.UCUM.ArbitraryUnit,
    "fraction": codes.UCUM.NoUnits,
    "": codes.UCUM.NoUnits,
}

# The standard lets these be empty but not absent, as anonymisers leave them.
_MAY_BE_EMPTY = (
    "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"
)


def write_parametric_maps(fit: FitData, scan: DicomScan, folder: str | Path) -> None:
    """Write `P.dcm`, and `P_std.dcm` where the method has one: each a series of 32-bit floats."""
    if fit.status.shape != scan.image.data.shape[:3]:
        raise InputError("The fit is not on the grid of this DICOM series.")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shown = fit.model.shown
    maps = [(q, False, fit.estimate[q.name]) for q in shown]
    stds = [(q, fit.std[q.name]) for q in shown if q.name in fit.std]
    maps += [(q, True, std) for q, std in stds if np.isfinite(std).any()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # remarks on the source's headers, which quote them
        sources = _sources(scan)
        first_number = 1000 + 100 * (int(sources[0].get("SeriesNumber") or 0) % 10**6)
        for offset, (quantity, is_std, values) in enumerate(maps):
            label = f"{quantity.name}_std" if is_std else quantity.name
            volume = _as_source_volume(values, scan, sources[0].FrameOfReferenceUID)
            mapping = _mapping(fit, quantity, is_std, volume.array)
            dataset = _parametric_map(sources, volume, mapping, first_number + offset)
            dataset.save_as(folder / f"{label}.dcm")


def _sources(scan: DicomScan) -> list[Dataset]:
    """The headers of the first volume, with what highdicom needs and a scanner may leave out."""
    paths = dict.fromkeys(frame.path for frame in scan.frames)
    sources: list[Dataset] = [dcmread(path, stop_before_pixels=True) for path in paths]
    first = sources[0]
    for keyword in _MAY_BE_EMPTY.split():
        first.setdefault(keyword)
    for source in sources:
        if not source.get("FrameOfReferenceUID"):
            source.FrameOfReferenceUID = generate_uid(entropy_srcs=[first.SeriesInstanceUID])
    spacing = round(float(np.linalg.norm(scan.image.affine[:3, 2])), 4)
    if scan.frames[0].index is None:
        for source in sources:
            source.setdefault("ImagePositionPatient", list(scan.frames[0].position))  # a grid's
            source.ImageOrientationPatient = first.ImageOrientationPatient
            source.SliceThickness = first.get("SliceThickness") or spacing
        return sources
    own = first.PerFrameFunctionalGroupsSequence[scan.frames[0].index]
    if not first.get("SharedFunctionalGroupsSequence"):
        first.SharedFunctionalGroupsSequence = [Dataset()]
    for keyword in ("PlaneOrientationSequence", "PixelMeasuresSequence"):
        if keyword in own:
            first.SharedFunctionalGroupsSequence[0].add(own[keyword])
    measures = first.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SliceThickness = measures.get("SliceThickness") or spacing
    return [first]


def _as_source_volume(values: np.ndarray, scan: DicomScan, reference: str) -> hd.Volume:
    """A map on the NIfTI grid, turned back so that its rows and columns are the source's."""
    affine = LPS_TO_RAS @ scan.image.affine
    along_row, along_column = np.reshape(scan.frames[0].orientation, (2, 3))
    axes = np.column_stack([np.cross(along_column, along_row), along_column, along_row])
    relative = np.eye(4)
    relative[:3, :3] = axes.T @ affine[:3, :3]
    turn = orientations.io_orientation(relative)
    affine = affine @ orientations.inv_ornt_aff(turn, values.shape)
    array = np.ascontiguousarray(orientations.apply_orientation(values, turn), np.float32)
    return hd.Volume(array, affine, "PATIENT", frame_of_reference_uid=reference)


def _mapping(
    fit: FitData, quantity: Quantity, is_std: bool, values: np.ndarray
) -> hd.pm.RealWorldValueMapping:
    """What the values are: the quantity, its unit, and the model and b-values behind it."""
    name, label, unit, _ = quantity
    finite = values[np.isfinite(values)]
    mapping = hd.pm.RealWorldValueMapping(
        lut_label=f"{name[:12]}_std" if is_std else name[:16],
        lut_explanation=(f"Standard deviation of {label}" if is_std else label)[:59],
        unit=_UNITS.get(unit) or Code(unit.replace("²", "2"), "UCUM", unit.replace("²", "2")),
        value_range=(float(finite.min(initial=0)), float(finite.max(initial=0))),
        quantity_definition=_quantity_code(fit.model, quantity),
    )
    modifiers = [
        (codes.SCT.MeasurementMethod, _model_code(fit.model)),
        (codes.DCM.ModelFittingMethod, _method_code(fit.settings.definition)),
    ]
    if is_std:
        modifiers.append((codes.DCM.Derivation, codes.SCT.StandardDeviation))
    items: list[Any] = [hd.sr.CodeContentItem(*modifier) for modifier in modifiers]
    b_unit = Code("s/mm2", "UCUM", "s/mm2")
    for b in np.unique(fit.bvals[fit.used]):
        item = hd.sr.NumContentItem(codes.DCM.SourceImageDiffusionBValue, float(b), b_unit)
        # Outside a structured report, a number is NUMERIC and has no sequence around it.
        item.update(item.MeasuredValueSequence[0])
        del item.MeasuredValueSequence, item.FloatingPointValue
        item.ValueType = "NUMERIC"
        items.append(item)
    mapping.QuantityDefinitionSequence.extend(items)
    return mapping


def _quantity_code(model: Model, quantity: Quantity) -> Code:
    if quantity.name == "ADC" or (quantity.role is Role.DIFFUSION and len(model.parameters) == 1):
        return codes.DCM.ApparentDiffusionCoefficient
    # Of two fast compartments, the standard's codes go to the first.
    first = quantity.role is Role.OTHER or quantity.name in model.named(quantity.role)[:1]
    standard = _QUANTITIES.get((quantity.role, quantity.unit)) if first else None
    return standard or _own_code(quantity.name, f"{quantity.label} of the {model.name} model")


def _model_code(model: Model) -> Code:
    standard = None if model.columns else _MODELS.get(tuple(p.role for p in model.parameters))
    return standard or _own_code(model.name, f"{model.name} model")


def _method_code(method: Method) -> Code:
    if method.posterior:
        return codes.DCM.BayesianProbability
    if "least squares" in method.description and not method.in_two_steps:
        return codes.DCM.LeastSquaresFitOfMultipleSamples
    return _own_code(method.name, method.name)


def _own_code(value: str, meaning: str) -> Code:
    return Code(value, _SCHEME, meaning[:64])


def _parametric_map(
    sources: list[Dataset], volume: hd.Volume, mapping: hd.pm.RealWorldValueMapping, number: int
) -> hd.pm.ParametricMap:
    finite = volume.array[np.isfinite(volume.array)]
    top = (float(np.percentile(finite, 99)) if finite.size else 0) or 1.0
    window = hd.VOILUTTransformation(top / 2, top, voi_lut_function="LINEAR_EXACT")
    dataset = hd.pm.ParametricMap(
        source_images=sources,
        pixel_array=volume,
        series_instance_uid=hd.UID(),
        series_number=number,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer=PROGRAM,
        manufacturer_model_name=PROGRAM,
        software_versions=version(PROGRAM),
        device_serial_number="none",
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        voi_lut_transformations=[window],
        content_label=re.sub("[^A-Z0-9]", "_", mapping.LUTLabel.upper()),
        series_description=f"IVIM {mapping.LUTExplanation}",
    )
    dataset.Modality = "MR"
    dataset.Laterality = sources[0].get("Laterality")
    dataset.FloatPixelPaddingValue = dataset.FloatPixelPaddingRangeLimit = np.nan
    return dataset
