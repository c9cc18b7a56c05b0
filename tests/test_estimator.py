import pickle
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import ivim_bnnet as ivim
from tests.bodies import make_body

BVALS = ivim.PUBLISHED_BVALS
SIGNALS, TRUTH = ivim.simulate(BVALS, 60, 50, noise="rician")


@pytest.fixture(scope="module")
def lsq():
    return ivim.Estimator(BVALS, method="lsq")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(), (60,), (3, 4, 5), (0,)])
def test_maps_have_the_shape_of_the_data(lsq, shape, order):
    count = int(np.prod(shape))
    fit = lsq.fit(np.asarray(SIGNALS[:count].reshape(*shape, 104), order=order))
    table = lsq.fit(SIGNALS)
    np.testing.assert_array_equal(fit.estimate["f"], table.estimate["f"][:count].reshape(shape))
    np.testing.assert_array_equal(fit.correlation, table.correlation[:count].reshape(*shape, 4, 4))
    assert fit.predict().shape == (*shape, 104) and fit.uncertain.shape == shape


def test_any_kind_of_array_is_taken_and_left_unchanged(lsq, tmp_path):
    counts = np.round(SIGNALS * 1000)
    np.save(tmp_path / "data.npy", counts)
    expected = lsq.fit(counts).estimate["D"]
    read_only = np.load(tmp_path / "data.npy", mmap_mode="r")
    for data in (
        counts.tolist(),
        counts.astype(">i2"),
        counts.astype(float),
        read_only,
        counts[::-1].copy()[::-1],
    ):
        np.testing.assert_array_equal(lsq.fit(data).estimate["D"], expected)
    np.testing.assert_array_equal(counts, np.round(SIGNALS * 1000))


def test_a_gradient_table_gives_its_b_values():
    assert (ivim.Estimator(SimpleNamespace(bvals=BVALS)).bvals == BVALS).all()


def test_a_few_negative_samples_change_nothing_but_noise_about_zero_is_gaussian(lsq):
    data = SIGNALS.copy()
    data[0, 0], data[1, 0], data[2:8, 0] = np.nan, -np.inf, -1
    assert lsq.fit(data).noise == "rician"
    background = np.random.default_rng(0).normal(0, 0.02, (20, 104))
    signed = lsq.fit(np.vstack([SIGNALS, background]), mask=np.arange(80) < 60)
    assert signed.noise == "gaussian"


def test_masked_and_nullable_arrays_keep_what_is_missing(lsq):
    hidden = np.random.default_rng(0).random(SIGNALS.shape) < 0.2
    expected = lsq.fit(np.where(hidden, np.nan, SIGNALS))
    masked = np.ma.array(np.where(hidden, 9, SIGNALS), mask=hidden)
    frame = pd.DataFrame(SIGNALS).astype("Float64").mask(hidden)
    for data in (masked, list(masked), frame):
        np.testing.assert_array_equal(lsq.fit(data).estimate["D"], expected.estimate["D"])
    assert expected.kept == pytest.approx(1 - hidden.mean(axis=1))
    for mask in (np.ma.array(np.ones(60), mask=hidden[:, 0]), frame[0] > 0):
        np.testing.assert_array_equal(np.isnan(lsq.fit(SIGNALS, mask).estimate["D"]), hidden[:, 0])


def test_a_scan_of_another_acquisition_is_refused(lsq):
    with pytest.raises(ivim.InputError, match="not the estimator's"):
        lsq.fit(ivim.Scan(SIGNALS, BVALS[::-1]))
    with pytest.raises(ivim.InputError, match="--model t2"):
        lsq.fit(ivim.Scan(SIGNALS, ivim.Acquisition(BVALS, te=[50, 80] * 52)))


def test_a_fit_keeps_its_own_samples(lsq):
    buffer = SIGNALS.copy()
    fit = lsq.fit(buffer)
    buffer[:] = 1
    np.testing.assert_array_equal(fit.scan.data, SIGNALS)
    with pytest.raises(ValueError, match="read-only"):
        fit.scan.data[0] = 0


def test_a_used_estimator_and_its_fit_travel_to_another_process(lsq):
    fit = lsq.fit(SIGNALS)
    estimator, copy = pickle.loads(pickle.dumps((lsq, fit)))
    np.testing.assert_array_equal(estimator.fit(SIGNALS).estimate["f"], fit.estimate["f"])
    np.testing.assert_array_equal(copy.predict(), fit.predict())


FORKED = """
import multiprocessing, ivim_bnnet as ivim
estimator = ivim.Estimator(ivim.PUBLISHED_BVALS, method="lsq")
estimator.fit(estimator.bvals)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(estimator.fit, [estimator.bvals]).get(60)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_worker_fails_at_once_with_the_remedy():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True)
    assert "InputError" in done.stderr and 'get_context("spawn")' in done.stderr


def test_high_b_values_are_left_out_with_a_warning(lsq):
    with pytest.warns(ivim.InputWarning, match="2000"):
        estimator = ivim.Estimator(np.insert(BVALS, 50, 2000), method="lsq")
    fit = estimator.fit(np.insert(SIGNALS, 50, np.nan, axis=1))
    np.testing.assert_array_equal(fit.estimate["D"], lsq.fit(SIGNALS).estimate["D"])
    assert fit.predict().shape == (60, 105) and len(fit.warnings) == 1


@pytest.mark.parametrize("method", ["bnnet", "bnnet-paper", "lsq"])
def test_another_voxel_count_compiles_nothing(method, caplog):
    estimator = ivim.Estimator(BVALS, method=method)
    hard, _ = ivim.simulate(BVALS, 3000, 2000, prior="broad", noise="rician")
    estimator.fit(hard)
    with jax.log_compiles():
        estimator.fit(hard[:1])
        estimator.fit(np.tile(hard, (3, 1)))
    assert not caplog.records


@pytest.mark.parametrize(
    ("bvals", "options", "message"),
    [
        (BVALS, {"method": "bnet"}, "Choose from: bnnet"),
        (BVALS, {"level": 90}, "level must be"),
        (BVALS, {"seed": 0.5}, "whole number"),
        (BVALS, {"method": "bnnet-paper", "model": "triexp"}, "only the biexp"),
        (BVALS, {"method": "lsq", "network": "file"}, "uses no network"),
        (BVALS, {"method": "lsq", "spatial": True}, "needs a posterior"),
        (BVALS, {"method": "ivim-net", "robust": True}, "needs them all"),
        (BVALS, {"motion": "no"}, "True or False"),
        (BVALS, {"motion": False, "reference": 0}, "Add --motion"),
        (BVALS, {"model": "t2"}, "needs the echo times"),
        (ivim.Acquisition(BVALS, te=60), {"model": "t2"}, "cannot determine.*two echo times"),
        (ivim.Acquisition(BVALS, te=[50, 80] * 52), {}, "echo times.*--model t2"),
        (ivim.Acquisition(BVALS, cvals=[0, 1] * 52), {}, "flow weightings.*--model ballistic"),
        (ivim.Acquisition(BVALS, bvecs=np.resize(np.eye(3), (104, 3))), {"model": "tensor"}, "six"),
        (BVALS * 1e6, {}, "s/m²"),
        (BVALS / 1000, {}, "ms/µm²"),
        (np.ones((3, 10)), {}, "bvec"),
        ([0, 1000, 1000, 1000], {}, "DTI.*--model adc\\."),
        ([0, 1300, 1300, 1300], {}, "DTI.*--model adc --max-b 1300"),
        ([0, 300, 600, 900], {}, "no low b-values.*segmented"),
        ([50, 400, 800], {"method": "segmented"}, "needs that one to be 0"),
        ([0, 10, 50, 100, 800], {"method": "segmented"}, "--split-b"),
    ],
)
def test_unusable_settings_are_refused(bvals, options, message):
    with pytest.raises(ivim.InputError, match=message):
        ivim.Estimator(bvals, **options)


@pytest.mark.parametrize(
    ("data", "mask", "message"),
    [
        (SIGNALS.T, None, "104 b-values"),
        (SIGNALS + 0j, None, "complex"),
        ([[1, 2], [3]], None, "regular array"),
        ("dwi.nii.gz", None, "numbers"),
        (SIGNALS, np.ones(59), "mask has shape"),
    ],
)
def test_unusable_data_are_refused(lsq, data, mask, message):
    with pytest.raises(ivim.InputError, match=message):
        lsq.fit(data, mask)


def test_score_against_plain_arithmetic(lsq):
    fit = lsq.fit(SIGNALS, mask=np.arange(60) < 40)
    error = (fit.estimate["f"] - TRUTH["f"])[:40]
    covered = ((fit.low["f"] <= TRUTH["f"]) & (TRUTH["f"] <= fit.high["f"]))[:40]
    expected = (
        error.mean(),
        np.mean(error**2) ** 0.5,
        np.mean(fit.std["f"][:40] ** 2) ** 0.5,
        covered.mean(),
    )
    assert ivim.score(fit, TRUTH)["f"] == pytest.approx(expected, rel=1e-3)


def test_importing_the_package_loads_no_heavy_library():
    code = (
        "import sys, ivim_bnnet; print({'jax', 'scipy', 'matplotlib', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_progress_goes_to_a_function_that_can_cancel():
    data, seen = make_body().scan, []
    ivim.Estimator(data.acquisition, progress=lambda *each: seen.append(each)).fit(data)
    stages = list(dict.fromkeys(stage for stage, _ in seen))
    assert stages == ["missing samples", "motion", "noise", "dropouts", "voxels", "neighbours"]
    for name in ("voxels", "neighbours"):
        shares = [share for stage, share in seen if stage == name]
        assert shares == sorted(shares) and shares[-1] == 1

    for name in ("motion", "voxels", "neighbours"):

        def cancel(stage, share, name=name):
            if stage == name:
                raise KeyboardInterrupt(name)

        with pytest.raises(KeyboardInterrupt, match=name):
            ivim.Estimator(data.acquisition, progress=cancel).fit(data)


def test_the_number_of_cores_changes_nothing(monkeypatch):
    body, fits = make_body(), []
    for count in (1, 3):
        monkeypatch.setattr("ivim_bnnet.runtime.cpu_count", lambda count=count: count)
        fits.append(body.fit(spatial=True))
    np.testing.assert_equal(fits[0].high, fits[1].high)
