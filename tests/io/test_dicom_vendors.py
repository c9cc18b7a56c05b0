"""Each maker's habits, against the truth and against dcm2niix on the whole series."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("dcm2niix")
import dcm2niix
from pydicom.uid import generate_uid

from ivim_bnnet import InputError
from ivim_bnnet.io.dicom import read_dicom
from ivim_bnnet.workflows.scan.inputs import read_scan
from tests.io.dicom_series import LAYOUTS, by_volume, item, save, slices, uih_grid
from tests.io.test_dicom import FEW, assert_true_scan
from tests.io.test_image_formats import assert_parallel

GE = "GE MEDICAL SYSTEMS"
VECTORS = np.array([(0, 0, 0), (0.48, 0.6, 0.64), (-0.36, 0.8, 0.48)])


def tagged(bvals, vectors, stated=None, maker=GE, **more):
    """`bvals` make the pixels, and `stated` go into the maker's tag."""
    datasets = slices(bvals, maker=maker, ImageType=["ORIGINAL", "PRIMARY", "OTHER"], **more)
    for volume, b, vector in zip(by_volume(datasets), stated or bvals, vectors, strict=True):
        for dataset in volume:
            if maker == GE:
                dataset.DiffusionBValue = float(max(bvals))
                dataset.add_new(0x0043_1039, "IS", [b, 8, 0, 0])
                for tag, value in enumerate(vector, 0x0019_10BB):
                    dataset.add_new(tag, "DS", f"{value:.6f}")
            elif maker == "UIH":
                del dataset.DiffusionBValue
                dataset.add_new(0x0065_1009, "FD", b)
                dataset.add_new(0x0065_1037, "FD", list(vector))
            else:
                dataset.add_new(0x0019_100C, "IS", b)
                dataset.add_new(0x0019_100E, "FD", list(vector))
    return datasets


@pytest.mark.parametrize("angles", [(12, -7, 20), (-80, 5, 3), (-85, 4, 88)])
@pytest.mark.parametrize(
    ("maker", "phase"), [(GE, "COL"), (GE, "ROW"), ("UIH", "COL"), ("SIEMENS", "COL")]
)
def test_b_values_and_directions_agree_with_dcm2niix(tmp_path, maker, phase, angles):
    more = {"InPlanePhaseEncodingDirection": phase, "ScanningSequence": "EP"}
    folder = save(tagged(FEW, VECTORS, maker=maker, angles=angles, **more), tmp_path)
    dcm2niix.main(["-o", str(tmp_path), "-f", "other", str(folder)], capture_output=True)
    ours, other = read_scan(folder), read_scan(tmp_path / "other.nii")
    np.testing.assert_array_equal(ours.data, other.data)
    assert ours.acquisition.bvals.tolist() == other.acquisition.bvals.tolist() == list(FEW)
    assert_parallel(ours.acquisition.bvecs, other.acquisition.bvecs)
    assert ours.acquisition.te.tolist() == other.acquisition.te.tolist() == [60] * 3


@pytest.mark.parametrize(
    "name",
    ["ge-classic", "philips-classic", "philips-enhanced", "siemens-classic", "uih-grid"],
)
def test_real_series_agree_with_dcm2niix(public_data, tmp_path, name):
    folders = (public_data / "dicom" / name / "series", public_data.parent / "inputs" / name)
    folder = next(filter(Path.is_dir, folders), None) or pytest.skip(f"{name} is not there")
    dcm2niix.main(["-o", str(tmp_path), "-f", "other", str(folder)], capture_output=True)
    ours, other = read_scan(folder), read_scan(tmp_path / "other.nii")
    np.testing.assert_allclose(ours.affine, other.affine, atol=1e-3)
    mine, theirs = (
        np.argsort(scan.data.mean(axis=(0, 1, 2), dtype=float)) for scan in (ours, other)
    )
    np.testing.assert_allclose(ours.data[..., mine], other.data[..., theirs], rtol=1e-5)
    found, wanted = ours.acquisition[mine], other.acquisition[theirs]
    np.testing.assert_allclose(found.bvals, wanted.bvals, rtol=1e-5)
    assert_parallel(found.directions, wanted.directions)


@pytest.mark.parametrize("stated", [(0, 800, 800), FEW], ids=["in the vector", "in both"])
def test_ge_shortened_vectors_count_once(tmp_path, stated):
    datasets = tagged(FEW, VECTORS * [[0], [0.25], [1]], stated)
    assert_true_scan(read_dicom(save(datasets, tmp_path)), FEW)


def test_ge_zero_vectors_are_b0_or_a_trace_by_their_brightness(tmp_path):
    datasets = tagged((0, 800, 0, 800, 800), VECTORS[[0, 1, 0, 2, 0]], stated=[800] * 5)
    scan = read_dicom(save(datasets, tmp_path))
    assert_true_scan(scan, (0, 800, 0, 800))
    assert scan.notes[0].endswith("2.") and "trace" in scan.warnings[0]


def test_ge_trace_series_keeps_its_b_values(tmp_path):
    assert_true_scan(read_dicom(save(tagged(FEW, 0 * VECTORS), tmp_path)), FEW)


@pytest.mark.parametrize("parts", [{0: 1, 1: 0.1}, {2: 0.6, 3: 0.8}, {0: 1, 2: 0.6, 3: 0.8}])
def test_ge_phase_real_and_imaginary_images(tmp_path, parts):
    datasets = tagged(FEW * len(parts), np.tile(VECTORS, (len(parts), 1)))
    for number, dataset in enumerate(datasets):
        part, share = list(parts.items())[number // 9]
        dataset.add_new(0x0043_102F, "SS", part)
        dataset.PixelData = (dataset.pixel_array * share).round().astype("u2").tobytes()
    assert_true_scan(read_dicom(save(datasets, tmp_path)), FEW, tolerance=1.3)


def test_uih_grids(tmp_path):
    volumes = by_volume(tagged(FEW, VECTORS, maker="UIH"))
    assert_true_scan(read_dicom(save([uih_grid(volume) for volume in volumes], tmp_path)), FEW)


def test_siemens_xa_split_export_is_one_series(tmp_path):
    for number, bvals in ((16, (800, 0, 50)), (17, (0, 400))):
        datasets = slices(bvals, SoftwareVersions="syngo MR XA11")
        for place, volume in enumerate(by_volume(datasets), 1):
            own = {"SeriesNumber": 1000 * number + place, "SeriesInstanceUID": generate_uid()}
            for instance, dataset in enumerate(volume, 1):
                dataset.update(item(InstanceNumber=instance, **own))
        save(datasets, tmp_path)
    with pytest.raises(InputError, match="There are 2 series"):
        read_dicom(tmp_path)
    assert_true_scan(read_dicom(tmp_path, 16001), (800, 0, 50))
    assert_true_scan(read_dicom(tmp_path, 17002), (0, 400))


@pytest.mark.parametrize("layout", ["classic", "enhanced"])
def test_echo_times_and_averages_of_each_volume(tmp_path, layout):
    classic = slices((0, 800, 0, 800))
    for volume, te, count in zip(by_volume(classic), (60, 60, 90, 90), (1, 4, 2, 8), strict=True):
        for dataset in volume:
            dataset.update({"EchoTime": te, "NumberOfAverages": count})
    datasets = LAYOUTS[layout](classic)
    groups = datasets[0].get("PerFrameFunctionalGroupsSequence", [])
    for own, one in zip(groups, classic, strict=False):
        own.MREchoSequence = [item(EffectiveEchoTime=float(one.EchoTime))]
        own.MRAveragesSequence = [item(NumberOfAverages=one.NumberOfAverages)]
    found = read_scan(save(datasets, tmp_path)).acquisition
    assert found.te.tolist() == [60, 60, 90, 90] and found.averages.tolist() == [1, 4, 2, 8]


def test_series_are_joined_at_one_gain(tmp_path):
    folders = [
        save(slices((0, 50), number=7), tmp_path / "low"),
        save(slices((0, 800), number=8, RescaleSlope=1.25, RescaleIntercept=0), tmp_path / "high"),
    ]
    wanted = read_dicom(save(slices((0, 50, 0, 800), number=3), tmp_path)).image.data
    for scan in (read_scan(tmp_path, series=[7, 8]), read_scan(folders)):
        np.testing.assert_allclose(scan.data, wanted, rtol=1e-6)
        assert "1.250 in series 2" in scan.notes[0]
    save(slices((400,), number=9), tmp_path)
    save(slices((0, 400), number=10, FrameOfReferenceUID=generate_uid()), tmp_path)
    for series, cause in (("7 9", "no b-value in common"), ("7,10", "frames of reference")):
        with pytest.raises(InputError, match=cause):
            read_scan(tmp_path, series=series)
