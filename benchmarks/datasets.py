"""What the benchmarks share: protocols, public data and table rows."""

import csv
import json

import nibabel as nib
import numpy as np

import ivim_bnnet as ivim

_rng = np.random.default_rng(0)
PROTOCOLS = {
    6: np.array([0.0, 20, 60, 150, 400, 800]),
    11: np.array([5.0, 10, 20, 30, 50, 75, 150, 250, 600, 700, 800]),
    18: np.array([0.0, 1, 2, 5, 10, 20, 30, 50, 75, 100, 150, 250, 350, 400, 550, 700, 850, 1000]),
    104: ivim.PUBLISHED_BVALS,
    150: np.repeat([0.0, 10, 25, 50, 100, 200, 300, 400, 500], [30] + [18] * 4 + [12] * 4),
}
JITTERED = _rng.permutation(PROTOCOLS[104] * _rng.uniform(0.96, 1.04, 104))
_SHELLS = np.array([0.0, 10, 20, 50, 100, 200, 400, 800])
_SIX = np.array([[1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [0, 1, 1], [0, 1, -1]]) / 2**0.5
MODEL_PROTOCOLS = {
    "adc": PROTOCOLS[104],
    "kurtosis": np.append(PROTOCOLS[18], [1200, 1500, 2000, 2500]),
    "triexp": PROTOCOLS[104],
    "t2": ivim.Acquisition(np.tile(_SHELLS, 6), te=np.repeat([50, 70, 90], 16)),
    "ballistic": ivim.Acquisition(
        np.tile(_SHELLS, 6), cvals=np.tile(np.append(np.sqrt(0.04 * _SHELLS), [0] * 8), 3)
    ),
    "tensor": ivim.Acquisition(np.repeat(_SHELLS, 6), bvecs=np.tile(_SIX, (8, 1))),
}
NAMES = ("D", "f", "Dstar")


def row(*cells):
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def abdomen(folder, name):
    """The data, b-values and region labels of one of the abdominal scans."""
    path = folder / "abdomen" / name
    data, labels = (nib.load(path / f"{n}.nii.gz").get_fdata(dtype="f") for n in ("dwi", "rois"))
    return data, np.loadtxt(path / "dwi.bval"), labels


def halves(bvals, rng):
    """Two sets of volumes with the same b-values: the repeats of each, split at random."""
    repeats = [rng.permutation(np.flatnonzero(bvals == b)) for b in np.unique(bvals)]
    return np.hstack([each[: len(each) // 2 * 2].reshape(2, -1) for each in repeats])


def osipi_tissues(folder):
    """The b-values, the true values of the 14 tissues, and a nearly noise-free signal of each."""
    tissues = json.loads((folder / "osipi" / "generic.json").read_text())
    bvals = np.array(tissues.pop("config")["bvalues"])
    d, f, dstar, signals = (
        np.array([t[key] for t in tissues.values()]) for key in ("D", "f", "Dp", "data")
    )
    return bvals, {"D": d, "f": f, "Dstar": dstar}, signals


def osipi_errors(folder, snr):
    """(19 algorithms, 3 parameters): RMSE / true value, averaged over the tissues."""
    with (folder / "osipi" / "published-errors.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["SNR"] == str(snr)]
    return np.array([[float(row[f"nrmse_{name}"]) for name in NAMES] for row in rows])
