import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest

from ivim_bnnet import InputError
from ivim_bnnet.io.nifti import Image, read_image, write_image

OBLIQUE = nib.affines.from_matvec(
    nib.eulerangles.euler2mat(0.3, -0.2, 0.75) @ np.diag([-1.5, 2, 5]), [10, -20, 30]
)
DATA = np.random.default_rng(0).uniform(0, 120, (5, 4, 3, 6))


def save(path, data=DATA, affine=OBLIQUE):
    nib.save(nib.Nifti1Image(data, affine), path)
    return path


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", "<u2", "<i4", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("scaled", [False, True])
def test_any_type_and_scaling_reads_as_in_nibabel(tmp_path, kind, dtype, scaled):
    header = kind.header_class(endianness=">" if dtype[0] == ">" else "<")
    header.set_data_dtype(dtype)
    nib.save(kind(DATA if scaled else DATA.astype(dtype), OBLIQUE, header), tmp_path / "a.nii.gz")
    image, reference = read_image(tmp_path / "a.nii.gz"), nib.load(tmp_path / "a.nii.gz")
    np.testing.assert_allclose(image.data, reference.get_fdata(), rtol=1e-6)
    np.testing.assert_array_equal(image.affine, reference.affine)


@pytest.mark.parametrize("name", ["a.nii", "A.NII", "A.NII.GZ", "a.nii.GZ", "é ü (1).v2.nii.gz"])
def test_file_names(tmp_path, name):
    saved = save(tmp_path / ("x.nii.gz" if name.lower().endswith("gz") else "x.nii"))
    np.testing.assert_array_equal(read_image(saved.rename(tmp_path / name)).data, DATA)


def test_other_layouts(tmp_path):
    assert read_image(save(tmp_path / "itk.nii", DATA[:, :, :, None])).data.shape == DATA.shape
    assert read_image(save(tmp_path / "flat.nii", DATA[:, :, 0, 0])).data.shape == (5, 4, 1)
    np.testing.assert_array_equal(read_image(save(tmp_path / "pair.hdr")).data, DATA)
    turned = read_image(save(tmp_path / "complex.nii", DATA * np.exp(2j)))
    np.testing.assert_allclose(turned.data, DATA, rtol=1e-6)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.999])
def test_truncated_files(tmp_path, name, share):
    content = save(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=f"{name}: .*(truncated|cut off)"):
        read_image(tmp_path / name)


def test_a_flipped_bit_is_noticed(tmp_path):
    data = np.random.default_rng(0).random((40, 40, 10, 6))
    content = bytearray(gzip.compress(save(tmp_path / "a.nii", data).read_bytes(), 0))
    content[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "a.nii.gz")


def test_a_huge_header_is_refused_before_allocating(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 100, 104))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(1000))
    tracemalloc.start()
    with pytest.raises(InputError, match="above the limit"):
        read_image(tmp_path / "huge.nii")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("codes", [(1, 0), (0, 2), (1, 4), (0, 0)])
def test_maps_keep_the_geometry_and_nothing_else(tmp_path, kind, codes):
    source = kind(DATA, None, dtype=np.int16)
    source.set_qform(OBLIQUE, codes[0])
    source.set_sform(OBLIQUE @ np.diag([1, 1, 2, 1]), codes[1])
    source.header["descrip"] = source.header["aux_file"] = "Jane Doe"
    source.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Jane Doe"))
    nib.save(source, tmp_path / "dwi.nii")
    write_image(tmp_path / "D.nii.gz", DATA[..., 0] * 1e-5, read_image(tmp_path / "dwi.nii"))

    written, source = nib.load(tmp_path / "D.nii.gz"), nib.load(tmp_path / "dwi.nii")
    np.testing.assert_array_equal(written.dataobj, np.float32(DATA[..., 0] * 1e-5))
    np.testing.assert_allclose(written.affine, source.affine, atol=1e-5)
    np.testing.assert_allclose(written.get_qform(), source.get_qform(), atol=1e-5)
    assert (written.header["qform_code"], written.header["sform_code"]) == codes
    assert b"Doe" not in gzip.decompress((tmp_path / "D.nii.gz").read_bytes())


def test_an_axis_too_long_for_nifti_1(tmp_path):
    data = np.arange(40_000.0).reshape(-1, 1, 1)
    write_image(tmp_path / "long.nii.gz", data, Image(data, OBLIQUE))
    np.testing.assert_array_equal(nib.load(tmp_path / "long.nii.gz").get_fdata(), data)
