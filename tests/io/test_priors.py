import pytest

from ivim_bnnet import InputError, Prior, Range
from ivim_bnnet.io.priors import read_prior


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "prior.toml").write_text(text, encoding="utf-8")
        return read_prior(tmp_path / "prior.toml")

    return read


def test_lists_and_tables(read):
    prior = read('\ufeffd = [5e-4, 2e-3]\nf = [0, 1]\n["D*"]\nlow = 0.01\nhigh = 0.5\nlog = true')
    assert prior == Prior(D=(5e-4, 2e-3), f=(0, 1), Dstar=Range(0.01, 0.5, log=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no range"),
        ("D: 1", "not valid TOML"),
        ("D = 0.001", r"D: A range is \[low, high\]"),
        ("D = [0,001, 0,002]", "not valid TOML"),
        ("D = [0.002, 0.001]", "low < high"),
        ('D = ["0", "1"]', "must be a number"),
        ("D = {low = 0, high = 1e-3, mean = 1}", "keys low, high"),
        ('D = {low = 1e-4, high = 1e-3, log = "no"}', "true or false"),
        ("D = [0, 1e-3]\nd = [0, 2e-3]", "twice"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=rf"prior\.toml: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("D = [0.5, 2]", "above the limit"), ("K = [0, 1]", "names K"), ("Dsatr = [0, 1]", "Dsatr")],
)
def test_ranges_that_do_not_suit_the_model_name_the_file(tmp_path, text, cause):
    (tmp_path / "prior.toml").write_text(text)
    with pytest.raises(InputError, match=rf"prior\.toml: .*{cause}"):
        read_prior(tmp_path / "prior.toml", "biexp")
