"""IVIM series written with pydicom, with a known truth at a known place in the patient."""

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    EnhancedMRImageStorage,
    ExplicitVRLittleEndian,
    MRImageStorage,
    generate_uid,
)
from scipy.spatial.transform import Rotation

BVALS = (0, 0, 5, 10, 20, 40, 80, 150, 300, 500, 800)
SHAPE = (3, 6, 8)  # slices, rows, columns
SPACING = (5.0, 2.0, 1.5)
ORIGIN = np.array([-31.0, 12.5, 40.0])
IDENTIFIERS = ("Zyxwell", "Quorra", "MRN771234", "19611203", "ACC998877", "Saint Elsewhere")


def axes(angles=(12, -7, 20)):
    """Rows: the directions in which the column, row and slice numbers rise."""
    return Rotation.from_euler("xyz", angles, degrees=True).as_matrix().T


def true_d(points):
    """D at points of the patient, LPS (..., 3). No flip or swap of axes leaves it unchanged."""
    return 1.4e-3 + (points - ORIGIN) @ [2.3e-5, -1.1e-5, 1.7e-5]


def signal(points, b):
    return 30000 * (0.75 * np.exp(-b * true_d(points)) + 0.25 * np.exp(-b * 0.04))


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def slices(bvals=BVALS, *, number=7, maker="SIEMENS", angles=(12, -7, 20), shape=SHAPE, **more):
    """The classic files of a trace-weighted series, volume by volume."""
    across, down, normal = axes(angles)
    series, study = generate_uid(), generate_uid(entropy_srcs=["study"])
    reference = generate_uid(entropy_srcs=["frame of reference"])
    row, column = np.indices(shape[1:])[..., None]
    datasets = []
    for b in bvals:
        for k in range(shape[0]):
            corner = ORIGIN + k * SPACING[0] * normal
            points = corner + row * SPACING[1] * down + column * SPACING[2] * across
            dataset = item(
                SOPClassUID=MRImageStorage, SOPInstanceUID=generate_uid(), Modality="MR",
                StudyInstanceUID=study, SeriesInstanceUID=series, FrameOfReferenceUID=reference,
                PatientName="Zyxwell^Quorra", PatientID="MRN771234", PatientBirthDate="19611203",
                AccessionNumber="ACC998877", InstitutionName="Saint Elsewhere",
                ImageComments="Zyxwell", SeriesDescription="ivim_TRACEW", Manufacturer=maker,
                ImageType=["DERIVED", "PRIMARY", "DIFFUSION", "TRACEW"], EchoTime=60,
                SeriesNumber=number, InstanceNumber=len(datasets) + 1, DiffusionBValue=float(b),
                ImagePositionPatient=corner.round(6).tolist(), SliceThickness=4,
                ImageOrientationPatient=np.round([*across, *down], 8).tolist(),
                PixelSpacing=list(SPACING[1:]),
            )  # fmt: skip
            dataset.file_meta = FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            dataset.set_pixel_data(signal(points, b).round().astype(np.uint16), "MONOCHROME2", 16)
            dataset.update(more)
            datasets.append(dataset)
    return datasets


def enhanced(classic):
    """Classic files joined into one multi-frame file."""
    first = classic[0]
    dataset = Dataset()
    dataset.update(first)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID = EnhancedMRImageStorage
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=one.ImageOrientationPatient)],
            MRImageFrameTypeSequence=[item(FrameType=one.ImageType)],
            MRDiffusionSequence=[
                item(DiffusionBValue=one.DiffusionBValue, DiffusionDirectionality="ISOTROPIC")
            ],
        )
        for one in classic
    ]
    measures = item(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness)
    dataset.SharedFunctionalGroupsSequence = [item(PixelMeasuresSequence=[measures])]
    del dataset.ImagePositionPatient, dataset.ImageOrientationPatient, dataset.DiffusionBValue
    del dataset.PixelSpacing, dataset.SliceThickness, dataset.PixelData
    dataset.set_pixel_data(np.stack([one.pixel_array for one in classic]), "MONOCHROME2", 16)
    return dataset


def mosaic(volume):
    """The classic files of one volume as a Siemens mosaic of 2 × 2 tiles."""
    dataset = volume[0]
    tiles = [one.pixel_array for one in volume]
    tiles += [0 * tiles[0]] * (4 - len(tiles))
    rows, columns = tiles[0].shape
    across, down = np.reshape(np.array(dataset.ImageOrientationPatient, float), (2, 3))
    # The position is that of the whole mosaic, centred on the first slice.
    shift = columns / 2 * SPACING[2] * across + rows / 2 * SPACING[1] * down
    dataset.ImagePositionPatient = np.round(dataset.ImagePositionPatient - shift, 6).tolist()
    dataset.ImageType = [*dataset.ImageType, "MOSAIC"]
    dataset.SpacingBetweenSlices = SPACING[0]
    fields = {"NumberOfImagesInMosaic": [len(volume)], "SliceNormalVector": np.cross(across, down)}
    csa = b"SV10\4\3\2\1" + np.array([len(fields), 77], "<i4").tobytes()
    for name, values in fields.items():
        csa += name.encode().ljust(64, b"\0") + np.int32(len(values)).tobytes() + b"DS\0\0"
        csa += np.array([3, len(values), 77], "<i4").tobytes()
        for value in values:
            csa += np.array([16, 16, 77, 16], "<i4").tobytes() + f"{value:.8g}".encode().ljust(
                16, b"\0"
            )
    dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", csa)
    dataset.set_pixel_data(np.block([tiles[:2], tiles[2:]]), "MONOCHROME2", 16)
    return dataset


def uih_grid(volume):
    """The classic files of one volume as UIH's grid of 2 × 2 tiles."""
    dataset = volume[0]
    tiles = [one.pixel_array for one in volume]
    tiles += [0 * tiles[0]] * (4 - len(tiles))
    dataset.add_new(0x0065_1050, "DS", len(volume))
    places = [item(ImagePositionPatient=one.ImagePositionPatient) for one in volume]
    dataset.add_new(0x0065_1051, "SQ", places)
    del dataset.ImagePositionPatient
    dataset.ImageType = [*dataset.ImageType, "VFRAME"]
    dataset.SpacingBetweenSlices = SPACING[0]
    dataset.set_pixel_data(np.block([tiles[:2], tiles[2:]]), "MONOCHROME2", 16)
    return dataset


def by_volume(classic):
    return [classic[start : start + SHAPE[0]] for start in range(0, len(classic), SHAPE[0])]


LAYOUTS = {
    "classic": lambda classic: classic,
    "enhanced": lambda classic: [enhanced(classic)],
    "enhanced by volume": lambda classic: [enhanced(volume) for volume in by_volume(classic)],
    "mosaic": lambda classic: [mosaic(volume) for volume in by_volume(classic)],
}


def save(datasets, folder):
    """Under the patient's name, as exports are, and in no useful order."""
    folder = folder / "Zyxwell Quorra é"
    folder.mkdir(parents=True, exist_ok=True)
    start = len(list(folder.iterdir()))
    order = np.random.default_rng(0).permutation(len(datasets))
    for number, dataset in zip(order, datasets, strict=True):
        dataset.save_as(folder / f"ZYXWELL.MR.{start + number}.IMA", enforce_file_format=True)
    return folder


def voxel_points(shape, affine):
    """Where the voxels of a NIfTI grid lie in the patient, LPS."""
    indices = np.moveaxis(np.indices(shape[:3]), 0, -1)
    return (indices @ affine[:3, :3].T + affine[:3, 3]) * [-1, -1, 1]


def assert_anonymous(content):
    data = content if isinstance(content, bytes) else content.encode()
    assert [word for word in IDENTIFIERS if word.lower().encode() in data.lower()] == []
