import nibabel as nib
import numpy as np
import pytest

from ivim_bnnet import InputError
from ivim_bnnet.io.nifti import Image
from ivim_bnnet.io.regions import read_regions
from ivim_bnnet.io.tables.names import read_names

SCAN = Image(np.zeros((3, 2, 1, 5)), np.eye(4))
LABELS = np.array([[1, 0], [2, 2], [0, 7]])[..., None]


def save(path, data):
    path.parent.mkdir(exist_ok=True)
    nib.Nifti1Image(np.asarray(data, np.float32), np.eye(4)).to_filename(path)
    return path


def sizes(regions):
    return {name: at[0].size for name, at in regions.members.items()}


@pytest.mark.parametrize(
    "text",
    [
        "1,liver\n2,left kidney 2",
        "1, liver\n2, left kidney 2\n",
        "\ufeffMy regions;\r\n\r\nName;Label\r\nliver;1\r\n;\r\nleft kidney 2;2,0\r\n",
        "index\tabbreviation\tname\n1\tLI\tliver\n2\tLK\tleft kidney 2\n",
        "volume,label,id\n1500,liver,1\n140,left kidney 2,2\n",
        "1 liver\n2  left kidney 2\n",
        "1: liver\n2: left kidney 2\n",
        "#No. Name R G B A\n1  liver  70 130 180 0\n2  left kidney 2  1 2 3 0\n",
        '# ITK-SnAP\n  1  255 0 0  1 1 1  "liver"\n  2  0 255 0  0.5 1 1  "left kidney 2"\n',
    ],
)
def test_names_as_people_and_programs_save_them(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read_names(tmp_path / "names.txt") == {1: "liver", 2: "left kidney 2"}


@pytest.mark.parametrize(
    ("text", "cause"), [("liver\nkidney", "No line gives"), ("1,liver\n1,spleen", "two names")]
)
def test_unusable_names_are_refused(tmp_path, text, cause):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(InputError, match=f"names.csv: .*{cause}"):
        read_names(tmp_path / "names.csv")


def test_a_label_image_takes_the_names_that_there_are(tmp_path):
    (tmp_path / "names.csv").write_text('0,air\n1,liver\n2,"kidney, left"\n3,absent')
    regions = read_regions([save(tmp_path / "rois.nii", LABELS)], tmp_path / "names.csv", SCAN)
    assert sizes(regions) == {"liver": 1, "kidney, left": 2, "7": 1}
    assert regions.warnings == ("The table of names lacks the labels 7.",)


def test_masks_are_named_after_their_files_and_may_overlap(tmp_path):
    paths = [
        save(tmp_path / "liver.v2.nii.gz", 255 * (LABELS > 0)),
        save(tmp_path / "a" / "mask.nii", LABELS == 2),
        save(tmp_path / "b" / "mask.nii", LABELS == 9),
        save(tmp_path / "lesions.nii", LABELS * (LABELS > 1)),
    ]
    wanted = {"liver.v2": 4, "mask (2)": 2, "mask (3)": 0, "lesions: 2": 2, "lesions: 7": 1}
    assert sizes(read_regions(paths, None, SCAN)) == wanted


@pytest.mark.parametrize(
    ("data", "cause"),
    [(LABELS / 10, "whole numbers"), (LABELS * 0, "no region"), (LABELS[:2], "another grid")],
)
def test_unusable_images_are_refused_by_name(tmp_path, data, cause):
    with pytest.raises(InputError, match=f"rois.nii: .*{cause}"):
        read_regions([save(tmp_path / "rois.nii", data)], None, SCAN)
