from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet import InputError
from ivim_bnnet.io.bids.layout import BidsFile, Layout
from ivim_bnnet.io.bids.output import Outputs

FOLDER = "sub-01/ses-a/dwi"
SCAN = f"{FOLDER}/sub-01_ses-a_acq-ivim_run-01"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def found(tmp_path, raw=("dwi.bval",), derived=(), **choices):
    """The one scan's files by role, or its problem."""
    derivatives = [touch(tmp_path / "derived", *derived)] if derived else []
    layout = Layout(touch(tmp_path, f"{SCAN}_dwi.nii.gz", *raw), derivatives, **choices)
    (sources,) = layout.scans(["01"])
    return sources.problem or {role: f.relative.as_posix() for role, f in sources.files.items()}


def test_every_diffusion_scan_and_nothing_else(tmp_path):
    scans = [
        "sub-01/dwi/sub-01_run-1_dwi.nii.gz",
        "sub-01/dwi/sub-01_run-2_dwi.nii",
        "sub-010/ses-a/dwi/sub-010_ses-a_part-mag_dwi.NII.GZ",
        "sub-010/ses-b/dwi/sub-010_ses-b_acq-1.5T_dwi.nii.gz",
    ]
    others = [
        "sub-01/dwi/._sub-01_run-1_dwi.nii.gz",
        "sub-01/dwi/sub-01_run-1_dwi.json",
        "sub-01/dwi/sub-01_sbref.nii.gz",
        "sub-01/dwi/sub-01_ADC.nii.gz",
        "sub-010/ses-a/dwi/sub-010_ses-a_part-phase_dwi.nii.gz",
        "sub-02/anat/sub-02_T1w.nii.gz",
        "derivatives/other/sub-01/dwi/sub-01_dwi.nii.gz",
    ]
    layout = Layout(touch(tmp_path, *scans, *others))

    def paths(*labels):
        return [sources.dwi.relative.as_posix() for sources in layout.scans(labels)]

    assert paths() == scans
    assert paths("01") == paths("sub-01", "01") == scans[:2]
    assert paths("02") == []
    with pytest.raises(InputError, match="no folder sub-1"):
        paths("1")
    with pytest.raises(InputError, match="top folder of a BIDS"):
        Layout(tmp_path / "sub-01").scans()


def test_only_scans_with_given_entities(tmp_path):
    stems = [f"sub-01_acq-{acq}_run-0{run}" for acq in ("dti", "ivim") for run in (1, 2, 3)]
    touch(tmp_path, *(f"sub-01/dwi/{stem}_dwi.nii" for stem in stems))

    def chosen(*only):
        return [sources.dwi.stem for sources in Layout(tmp_path, only=only).scans()]

    assert chosen("acq-ivim") == stems[3:]
    assert chosen("run-1", "acq-ivim", "run-3") == [stems[3], stems[5]]
    with pytest.raises(InputError, match="like acq-ivim"):
        chosen("ivim")


BVALS_NEAREST_FIRST = [
    f"{SCAN}_dwi.bval",
    f"{FOLDER}/sub-01_ses-a_acq-ivim_dwi.bval",
    "sub-01/ses-a/sub-01_ses-a_dwi.bval",
    "sub-01/sub-01_run-1_dwi.bval",
    "acq-ivim_dwi.bval",
    "dwi.bval",
]


@given(st.sets(st.sampled_from(BVALS_NEAREST_FIRST), min_size=1))
def test_nearest_matching_bval_is_inherited(tmp_path_factory, present):
    strangers = ["acq-dti_dwi.bval", f"{FOLDER}/sub-01_ses-a_acq-ivim_run-10_dwi.bval"]
    files = found(tmp_path_factory.mktemp("bids"), [*present, *strangers, f"{SCAN}_dwi.bvec"])
    assert files["bval"] == min(present, key=BVALS_NEAREST_FIRST.index)
    assert files["bvec"] == f"{SCAN}_dwi.bvec"


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (["acq-dti_dwi.bval"], "no sub-01_ses-a_acq-ivim_run-01_dwi.bval"),
        (["acq-ivim_dwi.bval", "run-1_dwi.bval"], "apply equally"),
        (["dwi.bval", f"{SCAN}_dwi.nii"], "Keep one"),
    ],
)
def test_doubt_is_that_scans_problem(tmp_path, raw, cause):
    assert cause in found(tmp_path, raw)


def test_copy_in_another_participants_folder_does_not_spoil_the_original(tmp_path):
    touch(tmp_path, "dwi.bval", *(f"sub-{n}/dwi/sub-01_dwi.nii.gz" for n in ("01", "02")))
    original, stray = Layout(tmp_path).scans()
    assert original.problem is None
    assert "does not match its folder" in stray.problem


def test_masks_and_regions_of_this_scan_only(tmp_path):
    ours = {
        "mask": f"{SCAN}_space-dwi_desc-body_mask.nii.gz",
        "dseg": f"{FOLDER}/sub-01_ses-a_desc-organs_dseg.nii",
        "names": "desc-organs_dseg.tsv",
        "region lesion": f"{SCAN}_label-lesion_mask.nii.gz",
    }
    others = [
        f"{FOLDER}/sub-01_ses-a_mask.nii.gz",
        f"{FOLDER}/sub-01_ses-a_acq-ivim_run-02_dseg.nii.gz",
        f"{SCAN}_space-MNI152_desc-body_mask.nii.gz",
        "sub-01/ses-a/anat/sub-01_ses-a_label-liver_mask.nii.gz",
        "sub-01/ses-b/dwi/sub-01_ses-b_label-liver_mask.nii.gz",
        "dseg.tsv",
    ]
    files = found(tmp_path, derived=[*ours.values(), *others])
    assert files == {"dwi": f"{SCAN}_dwi.nii.gz", "bval": "dwi.bval", **ours}


@pytest.mark.parametrize(("role", "option"), [("mask", "mask_desc"), ("dseg", "rois_desc")])
def test_rival_derivatives_are_chosen_by_desc(tmp_path, role, option):
    rivals = [f"{SCAN}_desc-{desc}_{role}.nii.gz" for desc in "ab"]
    assert f"--{option.replace('_', '-')}" in found(tmp_path, derived=rivals)
    assert found(tmp_path, derived=rivals, **{option: "b"})[role] == rivals[1]


@pytest.mark.parametrize("choice", ["organs", "seg-organs", "seg-organs_res-hi"])
def test_rival_derivatives_are_chosen_by_seg(tmp_path, choice):
    rivals = [f"{SCAN}_seg-organs_res-hi_dseg.nii", f"{SCAN}_seg-lesions_dseg.nii"]
    derived = [*rivals, "seg-organs_dseg.tsv", "seg-lesions_dseg.tsv"]
    assert "seg-" in found(tmp_path, derived=derived)
    files = found(tmp_path, derived=derived, rois_desc=choice)
    assert (files["dseg"], files["names"]) == (rivals[0], "seg-organs_dseg.tsv")


def test_the_mask_of_the_scans_own_resolution_wins(tmp_path):
    masks = [f"sub-01/dwi/sub-01{res}_mask.nii" for res in ("", "_res-1", "_res-2")]
    scans = [mask.replace("mask", "dwi") for mask in masks]
    root, derived = touch(tmp_path, "dwi.bval", *scans), touch(tmp_path / "derived", *masks)

    def chosen(**choice):
        return [s.mask.relative.as_posix() for s in Layout(root, [derived], **choice).scans()]

    assert chosen() == masks
    assert chosen(mask_desc="res-2") == [masks[2]] * 3


def test_derivatives_that_match_no_scan_are_refused(tmp_path):
    touch(tmp_path, f"{SCAN}_dwi.nii.gz", "dwi.bval", f"derivatives/masks/{SCAN}_mask.nii.gz")
    with pytest.raises(InputError, match="No scan has a mask"):
        Layout(tmp_path, [tmp_path / "derivatives"]).scans()


@pytest.mark.parametrize(
    ("entities", "model", "plain", "name"),
    [
        ({}, "biexp", "Dstar_std.nii.gz", "sub-01_model-ivim_param-dstar_desc-std_dwimap.nii.gz"),
        ({"run": "2"}, "adc", "D.nii.gz", "sub-01_run-2_model-adc_param-d_dwimap.nii.gz"),
        ({"desc": "moco"}, "biexp", "report.html", "sub-01_model-ivim_desc-moco_report.html"),
        (
            {"desc": "moco"},
            "triexp",
            "f2_low.nii.gz",
            "sub-01_model-triexp_param-f2_desc-mocoLow_dwimap.nii.gz",
        ),
    ],
)
def test_output_names(entities, model, plain, name):
    dwi = BidsFile(Path(), Path(), {"sub": "01", **entities}, "dwi", ".nii")
    assert Outputs(Path(), dwi, model).name(plain) == name
