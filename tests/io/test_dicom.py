import copy
import tempfile

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("dcm2niix")
from pydicom import dcmread
from pydicom.uid import ImplicitVRLittleEndian, JPEGLSLossless, RLELossless

from ivim_bnnet import InputError
from ivim_bnnet.io.dicom import pixels as dicom_pixels
from ivim_bnnet.io.dicom import read_dicom
from tests.io.dicom_series import (
    BVALS,
    LAYOUTS,
    SHAPE,
    assert_anonymous,
    by_volume,
    enhanced,
    item,
    save,
    signal,
    slices,
    voxel_points,
)

FEW = (0, 50, 800)


def assert_true_scan(scan, bvals, tolerance=0.6):
    """Each voxel holds the signal of its own place in the patient, at its volume's b-value."""
    np.testing.assert_allclose(scan.bvals, bvals, rtol=1e-5)
    points = voxel_points(scan.image.data.shape, scan.image.affine)
    expected = np.stack([signal(points, b) for b in bvals], axis=-1)
    np.testing.assert_allclose(scan.image.data, expected, atol=tolerance)


def refusal(folder, series=None):
    with pytest.raises(InputError) as caught:
        read_dicom(folder, series)
    assert_anonymous(str(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    "name", ["ge-classic", "philips-classic", "philips-enhanced", "siemens-classic"]
)
def test_vendor_series_match_another_converter(public_data, name):
    folder = public_data / "dicom" / name
    scan = read_dicom(folder / "series")
    expected = nib.as_closest_canonical(nib.load(folder / "expected.nii.gz"))
    ours = nib.as_closest_canonical(nib.Nifti1Image(scan.image.data, scan.image.affine))
    np.testing.assert_array_equal(scan.bvals, np.loadtxt(folder / "expected.bval"))
    np.testing.assert_allclose(ours.affine, expected.affine, atol=1e-3)
    values = expected.get_fdata()
    if name == "philips-enhanced":
        # Three volumes of this expected image are empty. The file's frames are the truth: slice
        # by slice, rows from front to back, and quantitative once divided by the scale slope.
        frames = dcmread(next((folder / "series").iterdir())).pixel_array.reshape(8, 4, 128, 128)
        values = frames.transpose(3, 2, 0, 1)[::-1, ::-1] / 0.000547607
    np.testing.assert_allclose(ours.get_fdata(), values, rtol=1e-5)
    assert scan.warnings == ()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_derived_trace_series_keeps_every_volume_and_b_value(tmp_path, layout):
    scan = read_dicom(save(LAYOUTS[layout](slices()), tmp_path))
    assert_true_scan(scan, BVALS)
    assert scan.image.data.size == np.prod(SHAPE) * len(BVALS)
    assert (scan.name, scan.bvecs, scan.warnings) == ("DICOM series 7", None, ())


@settings(max_examples=8)
@given(
    angles=st.tuples(*[st.sampled_from([0, 90, 180, -90, 17, -130])] * 3),
    order=st.permutations(range(9)),
    maker=st.sampled_from(["Philips", "SIEMENS", "GE MEDICAL SYSTEMS", "Other"]),
    layout=st.sampled_from(["classic", "enhanced"]),
)
def test_any_orientation_and_order_of_frames(tmp_path_factory, angles, order, maker, layout):
    datasets = slices(FEW, angles=angles, maker=maker)
    for number, index in enumerate(order):
        datasets[index].InstanceNumber = number + 1
    shuffled = LAYOUTS[layout]([datasets[index] for index in order])
    scan = read_dicom(save(shuffled, tmp_path_factory.mktemp("series")))
    assert_true_scan(scan, [FEW[index // 3] for index in order if index % 3 == 0])


def test_one_slice(tmp_path):
    assert_true_scan(read_dicom(save(slices(FEW, shape=(1, 6, 8)), tmp_path)), FEW)


@pytest.mark.parametrize("layout", ["classic", "enhanced"])
@pytest.mark.parametrize("syntax", [RLELossless, JPEGLSLossless])
def test_compressed_pixels(tmp_path, layout, syntax):
    datasets = LAYOUTS[layout](slices(FEW, shape=(3, 32, 32)))
    for dataset in datasets:
        dataset.compress(syntax)
    assert_true_scan(read_dicom(save(datasets, tmp_path)), FEW)


@pytest.mark.parametrize("layout", ["classic", "enhanced"])
def test_each_volume_has_its_own_scaling(tmp_path, layout):
    datasets = slices(FEW, maker="Philips")
    for dataset in datasets[3:]:
        dataset.PixelData = (dataset.pixel_array * 2).tobytes()
    datasets = LAYOUTS[layout](datasets)
    for index, frame in enumerate(datasets[0].get("PerFrameFunctionalGroupsSequence", datasets)):
        rescale = private = frame
        if layout == "enhanced":
            rescale, private = item(), item()
            frame.PixelValueTransformationSequence = [rescale]
            frame.add_new(0x2005_140F, "SQ", [private])
        rescale.RescaleSlope, rescale.RescaleIntercept = 3.0, 0
        private.add_new(0x2005_100E, "FL", 1.0 if index < 3 else 2.0)
    assert_true_scan(read_dicom(save(datasets, tmp_path)), FEW)


def ge_tensor_file(dataset, b):
    dataset.add_new(0x0043_1039, "IS", [10**9 + 800, 8, 0, 0] if b else [0, 8, 0, 0])
    for tag, share in zip((0x0019_10BB, 0x0019_10BC, 0x0019_10BD), (0.6, 0, 0.8), strict=True):
        dataset.add_new(tag, "DS", f"{share * np.sqrt(b / 800):.8f}")


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    ("maker", "write"),
    [
        ("SIEMENS", lambda dataset, b: dataset.add_new(0x0019_100C, "IS", b)),
        ("SIEMENS", lambda dataset, b: dataset.update({"SequenceName": f"*ep_b{b}t"})),
        ("Philips Medical Systems", lambda dataset, b: dataset.add_new(0x2001_1003, "FL", b)),
        ("GE MEDICAL SYSTEMS", ge_tensor_file),
        ("UIH", lambda dataset, b: dataset.add_new(0x0065_1009, "FD", b)),
        ("TOSHIBA_MEC", lambda dataset, b: dataset.update({"ImageComments": f"b={b}(0,0,0)"})),
    ],
)
def test_b_values_in_the_makers_own_tags(tmp_path, maker, write, implicit):
    datasets = slices(FEW, maker=maker)
    for dataset in datasets:
        write(dataset, int(dataset.pop("DiffusionBValue").value))
        if implicit:
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    assert_true_scan(read_dicom(save(datasets, tmp_path)), FEW)


def test_jittered_b_values_are_not_rounded(tmp_path):
    bvals = (0.001, 0.004, 9.8, 10.3, 203)
    assert_true_scan(read_dicom(save(slices(bvals), tmp_path)), bvals)


def test_headers_without_b_values_give_zeros_in_the_order_of_acquisition(tmp_path):
    datasets = slices((800, 0, 50))
    for dataset in datasets:
        del dataset.DiffusionBValue
    scan = read_dicom(save(datasets, tmp_path))
    assert scan.bvals.tolist() == [0, 0, 0]
    assert scan.image.data.mean(axis=(0, 1, 2)).argsort().tolist() == [0, 2, 1]


@pytest.mark.parametrize("layout", ["classic", "enhanced"])
@pytest.mark.parametrize("kind", ["ADC", "P"])
def test_maps_and_phase_in_the_series_are_left_out(tmp_path, layout, kind):
    datasets = slices((*FEW, 800))
    for dataset in datasets[9:]:
        dataset.ImageType = ["DERIVED", "PRIMARY", "DIFFUSION", kind]
    scan = read_dicom(save(LAYOUTS[layout](datasets), tmp_path))
    assert_true_scan(scan, FEW)
    assert scan.warnings[0].endswith(f"signal: {kind}.")


def test_trace_image_beside_its_directions_is_left_out(tmp_path):
    datasets = slices((0, 800, 800, 800, 800))
    for volume, direction in zip(by_volume(datasets)[1:], np.eye(3), strict=False):
        for dataset in volume:
            dataset.DiffusionGradientOrientation = direction.tolist()
    scan = read_dicom(save(datasets, tmp_path))
    assert_true_scan(scan, (0, 800, 800, 800))
    np.testing.assert_array_equal(scan.bvecs[1:], np.diag([-1, -1, 1]))
    assert "b = 800" in scan.warnings[0]


def test_copies_and_other_files_change_nothing(tmp_path):
    datasets = slices(FEW)
    screenshot = copy.deepcopy(datasets[0])
    del screenshot.ImagePositionPatient
    screenshot.SeriesNumber = 99
    save([*datasets[:4], screenshot], tmp_path / "copy")
    (save(datasets, tmp_path) / "README.txt").write_text("Burned on a CD")
    assert_true_scan(read_dicom(tmp_path), FEW)


def test_several_series_are_listed_and_chosen_by_number(tmp_path):
    save(slices(FEW, number=7), tmp_path)
    save(slices((0, 400), number=12, SeriesDescription="dwi ZYXWELL repeat"), tmp_path)
    listing = refusal(tmp_path).splitlines()
    assert "--series" in listing[0]
    assert " ".join(listing[1].split()) == "7 ivim_TRACEW 9 images b = 0, 50, 800"
    assert " ".join(listing[2].split()) == "12 (description withheld) 6 images b = 0, 400"
    assert_true_scan(read_dicom(tmp_path, "12"), (0, 400))
    assert_true_scan(read_dicom(tmp_path, 7), FEW)
    assert "no series 8" in refusal(tmp_path, "8")


def test_series_of_one_number_are_never_mixed(tmp_path):
    save(slices(FEW) + slices((0, 400)), tmp_path)
    assert "7.2" in refusal(tmp_path, "7")
    assert {len(read_dicom(tmp_path, label).bvals) for label in ("7.1", "7.2")} == {2, 3}


def changed(datasets, count, **values):
    for dataset in datasets[:count]:
        dataset.update(values)
    return datasets


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        (lambda: [], "no DICOM images"),
        (lambda: slices(FEW)[:-1], "from 2 to 3 images"),
        (lambda: slices(FEW)[1:-2], "incomplete"),
        (lambda: changed(slices(FEW), 1, DiffusionBValue=20.0), "same b-values"),
        (lambda: [d for i, d in enumerate(slices(FEW, shape=(4, 6, 8))) if i % 4 != 1], "mm apart"),
        (lambda: changed(slices(FEW), 2, EchoTime=40), "same echo times"),
        (lambda: changed(slices(FEW), 3, ImageOrientationPatient=[1, 0, 0, 0, 1, 0]), "parallel"),
        (lambda: changed(slices(FEW), 3, PixelSpacing=[3, 3]), "another grid"),
        (lambda: slices((800,), ImageType=["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]), "ADC map"),
    ],
)
def test_what_is_no_scan_is_refused(tmp_path, datasets, cause):
    assert cause in refusal(save(datasets(), tmp_path))


@pytest.mark.parametrize("layout", ["classic", "enhanced"])
@pytest.mark.parametrize("kept", [140, 700, -20])
def test_file_cut_short_is_refused(tmp_path, layout, kept):
    folder = save(LAYOUTS[layout](slices(FEW)), tmp_path)
    path = min(folder.iterdir())
    path.write_bytes(path.read_bytes()[:kept])
    assert any(cause in refusal(folder) for cause in ("again", "no DICOM images"))


@pytest.mark.parametrize("whole", [lambda classic: classic, lambda classic: [enhanced(classic)]])
def test_temporary_files_never_name_the_patient_and_are_removed(tmp_path, monkeypatch, whole):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    run, written = dicom_pixels._run, []

    def watched(paths, folder):
        status = run(paths, folder)
        assert folder.parent == scratch
        written.extend(path.read_bytes() for path in folder.iterdir())
        return status

    monkeypatch.setattr(dicom_pixels, "_run", watched)
    read_dicom(save(whole(slices(FEW)), tmp_path))
    assert len(written) >= 6
    assert_anonymous(b"".join(written))
    assert list(scratch.iterdir()) == []
