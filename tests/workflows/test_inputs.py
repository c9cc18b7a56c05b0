"""One scan from several files, and its columns from wherever users have them."""

import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet import InputError
from ivim_bnnet.cli.main import main
from ivim_bnnet.io.bids.layout import Layout
from ivim_bnnet.io.images.directions import to_fsl
from ivim_bnnet.workflows.scan.inputs import read_scan
from ivim_bnnet.workflows.study.sources import read_sources

ROTATION = nib.eulerangles.euler2mat(0.3, -0.2, 0.75)
AFFINE = nib.affines.from_matvec(ROTATION @ np.diag([2, 2, 5]), [10, -20, 30])
BVALS = np.array([0, 10, 20, 50, 100, 200, 400, 800])
X, Y, Z = np.indices((24, 24, 4))
S0 = (np.hypot(X - 12, Y - 12) < 9) * (700 + 200 * np.sin(X / 3) + 20 * Z)


def signal(bvals, snr=np.inf, seed=0):
    bvals = np.array(bvals)
    clean = S0[..., None] * (0.75 * np.exp(-bvals * 1.1e-3) + 0.25 * np.exp(-bvals * 0.05))
    real, imaginary = np.random.default_rng(seed).normal(0, 700 / snr, (2, *clean.shape))
    return np.hypot(clean + real, imaginary).astype(np.float32)


def save(path, data, bvals=None, affine=AFFINE, **sidecar):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(data, affine), path)
    if bvals is not None:
        np.savetxt(path.with_suffix(".bval"), [bvals])
    if sidecar:
        path.with_suffix(".json").write_text(json.dumps(sidecar))
    return path


def series(path, bvals, gain=1, **more):
    return save(path, gain * signal(bvals), bvals, **more)


def test_a_file_for_each_b_value_in_the_shells_order(tmp_path):
    paths = sorted(save(tmp_path / f"dwi_b{b}.nii", signal([b])[..., 0]) for b in BVALS)
    scan = read_scan(paths)
    assert scan.acquisition.bvals.tolist() == [0, 10, 100, 20, 200, 400, 50, 800]
    np.testing.assert_array_equal(scan.data, signal(scan.acquisition.bvals))
    assert "names of the files" in scan.notes[0] and "8 files" in scan.notes[1]
    with pytest.raises(InputError, match="order b = 0, 10, 100, 20"):
        read_scan(paths, bval=BVALS)


def test_files_with_lists_of_their_own_or_one_for_the_folder(tmp_path):
    paths = [series(tmp_path / f"{n}.nii", [b] * 4) for n, b in enumerate(BVALS)]
    directions = np.random.default_rng(0).uniform(0, 0.5, (8, 4, 3))
    for path, own in zip(paths, directions, strict=True):
        np.savetxt(path.with_suffix(".bvec"), own.T)
    found = read_scan(paths).acquisition
    np.testing.assert_array_equal(found.bvals, np.repeat(BVALS, 4))
    np.testing.assert_allclose(to_fsl(found.bvecs, AFFINE), np.vstack(directions), atol=1e-6)
    for path in paths:
        path.with_suffix(".bval").unlink()
    np.savetxt(tmp_path / "bvals", found.bvals)
    assert read_scan(paths).acquisition == found


def test_a_file_for_each_average_with_one_list(tmp_path):
    paths = [save(tmp_path / f"{n}.nii", signal(BVALS)) for n in range(3)]
    np.testing.assert_array_equal(read_scan(paths, bval=BVALS).acquisition.bvals, [*BVALS] * 3)


def test_one_value_for_each_file(tmp_path):
    paths = [save(tmp_path / f"{n}.nii", signal([b] * n)) for n, b in ((1, 0), (2, 50), (3, 800))]
    found = read_scan(paths, bval="0 50 800", averages=[1, 2, 4]).acquisition
    assert found.bvals.tolist() == [0, 50, 50, 800, 800, 800]
    assert found.averages.tolist() == [1, 2, 2, 4, 4, 4]


@given(gains=st.tuples(*[st.floats(0.3, 3)] * 2), snr=st.sampled_from([12, 50]))
def test_steps_in_gain_are_measured_along_a_chain(tmp_path_factory, gains, snr):
    folder, paths, truth = tmp_path_factory.mktemp("gain"), [], []
    protocols = ([0, 10, 20], [100, 400, 800], [0, 50, 100])  # the second is linked by the third
    for number, (bvals, gain) in enumerate(zip(protocols, (1, *gains), strict=True)):
        truth.append(signal(bvals, snr, seed=number))
        paths.append(save(folder / f"{number}.nii", gain * truth[-1], bvals))
    scan = read_scan(paths)
    np.testing.assert_allclose(scan.data, np.concatenate(truth, -1), rtol=0.3 / snr)
    assert scan.warnings == ()


def test_motion_and_a_dropout_are_no_step_in_gain(tmp_path):
    moved = np.roll(signal(BVALS, 30, seed=1), 1, axis=0)
    moved[:, :, 1, 4:] *= 0.3
    first = signal(BVALS, 30)
    scan = read_scan([save(tmp_path / f"{n}.nii", x, BVALS) for n, x in enumerate([first, moved])])
    np.testing.assert_array_equal(scan.data, np.concatenate([first, moved], -1))
    assert "no step in gain" in scan.notes[0]


def test_a_gain_that_cannot_be_known_is_refused(tmp_path):
    paths = [series(tmp_path / "low.nii", BVALS[:4]), series(tmp_path / "high.nii", BVALS[4:])]
    with pytest.raises(InputError, match="File 2 has no b-value in common"):
        read_scan(paths)
    np.testing.assert_array_equal(read_scan(paths, same_gain=True).data, signal(BVALS))


def test_t2_decay_is_no_step_in_gain(tmp_path):
    paths = [
        series(tmp_path / "short.nii", BVALS, EchoTime=0.05),
        series(tmp_path / "long.nii", BVALS, 0.5, EchoTime=0.08),
        series(tmp_path / "long again.nii", BVALS, 0.6, EchoTime=80),
    ]
    scan = read_scan(paths)
    assert scan.acquisition.te.tolist() == [50] * 8 + [80] * 16
    wanted = signal(np.tile(BVALS, 3)) * np.repeat([1, 0.5, 0.5], 8)
    np.testing.assert_allclose(scan.data, wanted, rtol=1e-5)
    assert "1.200 in file 3" in scan.notes[0]
    with pytest.raises(InputError, match="bare.nii: .*echo times"):
        read_scan([*paths, series(tmp_path / "bare.nii", BVALS)])


def test_pieces_share_a_grid_in_any_axis_order(tmp_path):
    first, other = series(tmp_path / "a.nii", BVALS), series(tmp_path / "b.nii", BVALS)
    nib.save(nib.load(first).as_reoriented([[1, -1], [0, 1], [2, -1]]), other)
    np.testing.assert_array_equal(read_scan([first, other]).data, signal(np.tile(BVALS, 2)))
    shifted = AFFINE @ nib.affines.from_matvec(np.eye(3), [0, 0, 0.5])
    with pytest.raises(InputError, match="b.nii is on another grid.*0.5 voxels"):
        read_scan([first, series(other, BVALS, affine=shifted)])
    with pytest.raises(InputError, match="twice"):
        read_scan([first, tmp_path / "." / "a.nii"])
    with pytest.raises(InputError, match="b.nii: It does not have b-values"):
        read_scan([first, save(other, signal(BVALS), BVALS[1:])])


@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, 1), (1, -1, 1), (-1, -1, -1)])
def test_directions_are_in_the_scanners_frame_with_their_lengths(tmp_path, flips):
    along_axes = np.random.default_rng(0).uniform(-0.55, 0.55, (8, 3))
    affine = AFFINE @ np.diag([*flips, 1])
    true = (along_axes * flips) @ ROTATION.T
    # FSL turns every image so that its axes are left-handed, by reversing the first.
    stored = along_axes * [-np.prod(flips), 1, 1]
    path = series(tmp_path / "dwi.nii", BVALS, affine=affine)
    np.savetxt(tmp_path / "dwi.bvec", stored.T)
    np.testing.assert_allclose(read_scan(path).acquisition.bvecs, true, atol=1e-6)
    np.testing.assert_allclose(to_fsl(true, affine), stored, atol=1e-6)
    np.savetxt(tmp_path / "mrtrix.b", np.column_stack([-true, BVALS]))
    for option in ("bval", "bvec"):
        scan = read_scan(path, **{option: tmp_path / "mrtrix.b"})
        np.testing.assert_allclose(scan.acquisition.bvecs, -true)


def test_columns_beside_the_scan_and_lists_that_override_them(tmp_path):
    path = series(tmp_path / "dwi.nii", BVALS, EchoTime=0.06, NumberOfAverages=list(range(1, 9)))
    np.savetxt(tmp_path / "dwi.cval", np.arange(8) / 2)
    found = read_scan(path, exclude_volumes=[1]).acquisition
    assert found.te.tolist() == [60] * 7 and found.averages.tolist() == [1, 3, 4, 5, 6, 7, 8]
    assert found.cvals.tolist() == [0, 1, 1.5, 2, 2.5, 3, 3.5]
    (tmp_path / "dwi.cval").write_text("0 1 2")
    with pytest.raises(InputError, match="3 flow weightings for 8 volumes"):
        read_scan(path)
    found = read_scan(path, te="50 50 50 50 70 70 70 70", averages=2, cval=[0] * 8).acquisition
    assert (found.te[-1], found.averages[-1], found.cvals[-1]) == (70, 2, 0)
    with pytest.raises(InputError, match="--te: .*3 echo times for 8"):
        read_scan(path, te="50,60,70", cval="0")


def test_a_broken_sidecar_or_bvec_costs_only_itself(tmp_path):
    path = series(tmp_path / "dwi.nii", BVALS)
    (tmp_path / "dwi.json").write_text("{EchoTime")
    np.savetxt(tmp_path / "dwi.bvec", np.ones((3, 5)) / 2)
    scan = read_scan(path)
    assert list(scan.acquisition.columns) == ["bvals"] and len(scan.warnings) == 2


def test_the_command_joins_files_and_says_how(tmp_path, capsys):
    paths = [series(tmp_path / "a.nii", BVALS[:5]), series(tmp_path / "b.nii", [0, 200, 800], 1.2)]
    words = [*paths, "-o", tmp_path / "out", "--te", 60, "--method", "segmented", "--no-report"]
    assert main(["fit", *map(str, words)]) == 0
    assert "1.200 in file 2" in capsys.readouterr().err
    np.testing.assert_allclose(nib.load(tmp_path / "out/D.nii.gz").dataobj[12, 12], 1.1e-3, 0.01)


def bids_scans(root, model=None):
    return [read_sources(sources, (), False).scan for sources in Layout(root).scans(model=model)]


def test_bids_echoes_make_one_scan_for_a_model_that_needs_them(tmp_path):
    (tmp_path / "dwi.json").write_text('{"EchoTime": 0.05}')
    series(tmp_path / "sub-1/dwi/sub-1_echo-1_dwi.nii", BVALS)
    series(tmp_path / "sub-1/dwi/sub-1_echo-2_dwi.nii", BVALS[:3], 0.5, EchoTime=0.09)
    assert [set(scan.acquisition.te) for scan in bids_scans(tmp_path, "biexp")] == [{50}, {90}]
    (scan,) = bids_scans(tmp_path, "t2")
    assert scan.acquisition.te.tolist() == [50] * 8 + [90] * 3
    np.testing.assert_array_equal(scan.data[..., 8:], 0.5 * signal(BVALS[:3]))
    (sources,) = Layout(tmp_path).scans(model="t2")
    assert sources.dwi.stem == "sub-1"
    assert len({file.path for file in sources.files.values()}) == 6


def test_a_real_part_is_fitted_only_with_its_imaginary_part(tmp_path):
    turned = signal(BVALS) * np.exp(1j * np.arange(8)).astype(np.complex64)
    real = save(tmp_path / "sub-1/dwi/sub-1_part-real_dwi.nii", turned.real, BVALS)
    with pytest.raises(InputError, match="part-real image cannot be fitted alone"):
        bids_scans(tmp_path)
    save(real.with_name("sub-1_part-imag_dwi.nii"), turned.imag)
    for scan in (*bids_scans(tmp_path), read_scan(real)):
        np.testing.assert_allclose(scan.data, signal(BVALS), rtol=1e-5)
    series(real.with_name("sub-1_part-mag_dwi.nii"), BVALS)
    assert [sources.dwi.stem for sources in Layout(tmp_path).scans()] == ["sub-1_part-mag"]
