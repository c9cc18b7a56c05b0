import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("highdicom")
import highdicom as hd
from pydicom import dcmread

from ivim_bnnet import Estimator
from ivim_bnnet.io.dicom import read_dicom, write_parametric_maps
from ivim_bnnet.methods.registry import METHODS, Method
from ivim_bnnet.physics.models import MODELS
from tests.io.dicom_series import BVALS, LAYOUTS, SHAPE, by_volume, save, slices, true_d, uih_grid


def pixel_points(dataset):
    """The patient position of each pixel, by the equation of PS3.3 C.7.6.2.1.1."""
    shared = dataset.SharedFunctionalGroupsSequence[0]
    cosines = np.array(shared.PlaneOrientationSequence[0].ImageOrientationPatient, float)
    down, across = np.array(shared.PixelMeasuresSequence[0].PixelSpacing, float)
    row, column = np.indices((dataset.Rows, dataset.Columns))[..., None]
    offsets = column * across * cosines[:3] + row * down * cosines[3:]
    return corners(dataset)[:, None, None] + offsets


def corners(dataset):
    frames = dataset.PerFrameFunctionalGroupsSequence
    return np.array([f.PlanePositionSequence[0].ImagePositionPatient for f in frames], float)


def definition(path):
    mapping = dcmread(path).SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence[0]
    found = {"unit": [mapping.MeasurementUnitsCodeSequence[0].CodeValue]}
    for entry in mapping.QuantityDefinitionSequence:
        code = entry.get("ConceptCodeSequence")
        value = code[0].CodeValue if code else float(entry.NumericValue)
        found.setdefault(entry.ConceptNameCodeSequence[0].CodeMeaning, []).append(value)
    return found


@pytest.fixture(scope="module")
def estimator():
    return Estimator(BVALS, method="lsq")


@pytest.mark.parametrize(
    ("layout", "shape", "angles"),
    [
        *((layout, SHAPE, (12, -7, 20)) for layout in LAYOUTS),
        ("classic", SHAPE, (90, 0, 90)),
        ("classic", SHAPE, (-80, 170, 5)),
        ("classic", (1, 6, 8), (12, -7, 20)),
        ("enhanced", (1, 6, 8), (12, -7, 20)),
    ],
)
def test_each_pixel_holds_the_truth_at_its_place(tmp_path, estimator, layout, shape, angles):
    sources = slices(shape=shape, angles=angles)
    places = np.array([source.ImagePositionPatient for source in sources[: shape[0]]], float)
    scan = read_dicom(save(LAYOUTS[layout](sources), tmp_path))
    write_parametric_maps(estimator.fit(scan.image.data), scan, tmp_path / "out")
    result = dcmread(tmp_path / "out" / "D.dcm")
    values = result.pixel_array.reshape(shape)
    # A pixel's neighbours differ from it by at least ten times this.
    np.testing.assert_allclose(values, true_d(pixel_points(result)), atol=6e-7)
    np.testing.assert_allclose(np.sort(corners(result), 0), np.sort(places, 0), atol=1e-4)
    for keyword in ("FrameOfReferenceUID", "StudyInstanceUID", "PatientID", "PatientName"):
        assert result[keyword].value == sources[0][keyword].value
    assert result.SeriesInstanceUID != sources[0].SeriesInstanceUID


def test_codes_units_and_masked_voxels(tmp_path, estimator):
    scan = read_dicom(save(slices(), tmp_path))
    mask = np.ones(scan.image.data.shape[:3], bool)
    mask[:2] = False
    fit = estimator.fit(scan.image.data, mask)
    out = tmp_path / "out"
    write_parametric_maps(fit, scan, out)
    assert len({dcmread(path).SeriesNumber for path in out.iterdir()}) == 8
    for name, code, unit in [
        ("D", 113291, "mm2/s"),
        ("Dstar", 113292, "mm2/s"),
        ("f", 113293, "1"),
    ]:
        expected = {
            "unit": [unit],
            "Quantity": [str(code)],
            "Measurement Method": ["113251"],
            "Model fitting method": ["113261"],
            "Source image diffusion b-value": sorted(set(BVALS)),
        }
        assert definition(out / f"{name}.dcm") == expected
        assert definition(out / f"{name}_std.dcm") == {**expected, "Derivation": ["386136009"]}
        real_world = hd.imread(out / f"{name}.dcm").get_volume().array
        np.testing.assert_array_equal(np.sort(real_world, None), np.sort(fit.estimate[name], None))
    assert dcmread(out / "D.dcm").SOPClassUID == "1.2.840.10008.5.1.4.1.1.30"
    assert np.isnan(dcmread(out / "D.dcm").FloatPixelPaddingValue)
    assert read_dicom(tmp_path).name == scan.name  # the maps are no second series to choose from


def test_adc_has_its_own_codes_and_a_missing_std_no_file(tmp_path):
    scan = read_dicom(save(slices(), tmp_path))
    fit = Estimator(BVALS, method="lsq", model="adc").fit(scan.image.data)
    fit = dataclasses.replace(fit, std={name: std * np.nan for name, std in fit.std.items()})
    write_parametric_maps(fit, scan, tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["D.dcm", "S0.dcm"]
    found = definition(tmp_path / "out" / "D.dcm")
    assert (found["Quantity"], found["Measurement Method"]) == (["113041"], ["113250"])


def test_any_model_and_method_get_their_maps(tmp_path, estimator, monkeypatch):
    classic = slices(maker="UIH")
    scan = read_dicom(save([uih_grid(volume) for volume in by_volume(classic)], tmp_path))
    fit = estimator.fit(scan.image.data)
    monkeypatch.setitem(METHODS, "own", Method("own", None, "a method of the user's"))
    for model in MODELS.values():
        maps = dict.fromkeys(model.names, fit.estimate["D"])
        settings = dataclasses.replace(fit.settings, method="own", model=model.name)
        other = SimpleNamespace(
            model=model, settings=settings, estimate=maps, std={}, status=fit.status,
            bvals=fit.bvals, used=fit.used,
        )  # fmt: skip
        write_parametric_maps(other, scan, tmp_path / model.name)
        found = {path.stem: definition(path) for path in (tmp_path / model.name).iterdir()}
        assert found.keys() == {quantity.name for quantity in model.shown}
        assert len({codes["Quantity"][0] for codes in found.values()}) == len(found)
        assert found["D"]["Model fitting method"] == ["own"]
    assert definition(tmp_path / "t2" / "T2.dcm")["unit"] == ["ms"]
    assert definition(tmp_path / "ballistic" / "vd.dcm")["Quantity"] == ["vd"]
    result = dcmread(tmp_path / "tensor" / "D.dcm")
    np.testing.assert_allclose(result.pixel_array, true_d(pixel_points(result)), atol=6e-7)


@pytest.mark.parametrize(
    "name", ["ge-classic", "philips-classic", "philips-enhanced", "siemens-classic"]
)
def test_frames_lie_on_the_vendor_frames_they_refer_to(public_data, tmp_path, estimator, name):
    folder = public_data / "dicom" / name / "series"
    scan = read_dicom(folder)
    b0 = scan.image.data[..., 0]
    fit = estimator.fit(np.ones(len(BVALS)))
    maps = dict.fromkeys(fit.model.names, b0)
    fit = dataclasses.replace(fit, estimate=maps, std={}, status=np.zeros(b0.shape))
    write_parametric_maps(fit, scan, tmp_path)
    result = dcmread(tmp_path / "S0.dcm")
    sources = {source.SOPInstanceUID: source for source in map(dcmread, folder.iterdir())}
    frames = result.PerFrameFunctionalGroupsSequence
    for pixels, corner, frame in zip(result.pixel_array, corners(result), frames, strict=True):
        reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
        source = sources[reference.ReferencedSOPInstanceUID]
        if number := reference.get("ReferencedFrameNumber"):
            place, stored = corners(source)[number - 1], source.pixel_array[number - 1]
            stored = stored / 0.000547607  # Philips' scale slope
        else:
            place, stored = np.array(source.ImagePositionPatient, float), source.pixel_array
        np.testing.assert_allclose(corner, place, atol=1e-3)
        np.testing.assert_allclose(pixels, stored, rtol=1e-5)
