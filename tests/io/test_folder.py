import itertools
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import current_thread, main_thread

import pytest

from ivim_bnnet import InputError
from ivim_bnnet.io.folder import files_in, read_json, staged, write_json

RECORD = "fit.json"


def write(out, files, **options):
    with staged(out, RECORD, **{"overwrite": True, **options}) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        write_json(folder / RECORD, {"files": [*files, RECORD]})


def content(out):
    names = [name for name in files_in(out) if name != RECORD and not name.startswith(".")]
    return {name: (out / name).read_text() for name in names}


def test_overwriting_removes_stale_results_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, {"D": "1", "K": "1", "dicom/D": "1"}, overwrite=False)
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, {"D": "2"}, overwrite=False)
    write(tmp_path, {"D": "2"})
    assert content(tmp_path) == {"D": "2", "notes.txt": "mine"}
    assert not (tmp_path / "dicom").exists()


@pytest.mark.parametrize("name", ["report.html", RECORD])
def test_a_users_file_of_the_same_name_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} would be replaced"):
        write(tmp_path, {"report.html": "ours"})
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "mine")]


def test_an_input_is_never_replaced(tmp_path):
    write(tmp_path, {"uncertain": "1"})
    with pytest.raises(InputError, match="input would be replaced"):
        write(tmp_path, {"D": "2"}, inputs=[tmp_path / "uncertain"])


def test_a_record_cannot_claim_files_elsewhere(tmp_path):
    (tmp_path / "scan").write_text("mine")
    (tmp_path / "out").mkdir()
    write_json(tmp_path / "out" / RECORD, {"files": ["../scan", str(tmp_path / "scan"), RECORD]})
    write(tmp_path / "out", {"D": "1"})
    assert (tmp_path / "scan").exists()


def test_a_failure_leaves_things_as_they_were(tmp_path):
    write(tmp_path / "old", {"D": "1"})
    before = files_in(tmp_path)
    for out in (tmp_path / "old", tmp_path / "new" / "deeper"):
        with pytest.raises(OSError, match="full"), staged(out, RECORD, overwrite=True) as folder:
            (folder / "D").write_text("2")
            raise OSError("full")
    assert files_in(tmp_path) == before and not (tmp_path / "new").exists()
    assert content(tmp_path / "old") == {"D": "1"}


def test_stopping_at_any_step_never_looks_complete_and_can_be_redone(tmp_path, monkeypatch):
    old, new = {"D": "1", "K": "1"}, {"D": "2", "f": "2"}
    for stop in range(8):
        out, steps = tmp_path / str(stop), itertools.count()
        write(out, old)

        def stopping(act, steps=steps, stop=stop):
            def step(*args):
                if next(steps) == stop:
                    raise KeyboardInterrupt
                return act(*args)

            return step

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", stopping(Path.replace))
            patch.setattr(Path, "unlink", stopping(Path.unlink))
            write(out, new)
        assert not (out / RECORD).exists() or content(out) in (old, new)
        write(out, {"S0": "3"})
        assert content(out) == {"S0": "3"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_writer_at_any_step_leaves_one_whole_result(tmp_path, monkeypatch, overwrite):
    first, second = {"D": "1", "f": "1", "K": "1"}, {"D": "2", "f": "2", "S0": "2"}
    for stop in range(6):
        out, steps, rivals = tmp_path / str(stop), itertools.count(), []

        def replace(*args, act=Path.replace, out=out, steps=steps, stop=stop, rivals=rivals):
            if current_thread() is main_thread() and next(steps) == stop:
                rivals.append(pool.submit(write, out, second, overwrite=overwrite))
                wait(rivals, timeout=0.05)  # long enough for it to finish, if nothing holds it
            return act(*args)

        with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            write(out, first, overwrite=overwrite)
        if overwrite:
            rivals[0].result()
        else:
            with pytest.raises(InputError, match="earlier results"):
                rivals[0].result()
        assert content(out) == (second if overwrite else first)
        assert {*read_json(out / RECORD)["files"]} == {*content(out), RECORD}


def test_a_writer_that_was_taken_for_dead_replaces_nothing(tmp_path):
    write(tmp_path, {"D": "1", "f": "1"})
    with pytest.raises(OSError, match="took over"), staged(tmp_path, RECORD, overwrite=True) as own:
        write(tmp_path, {"D": "2", "f": "2"})
        own.mkdir(parents=True)
        write_json(own / RECORD, {"files": [RECORD]})
    assert content(tmp_path) == {"D": "2", "f": "2"}


def test_a_loop_of_links_is_an_input_error(tmp_path):
    loop = tmp_path / "loop"
    loop.symlink_to("loop")
    for out in (loop, loop / "maps"):
        with pytest.raises(InputError, match="not a folder"):
            write(out, {"D": "1"})
    write(tmp_path, {"D": "1"})
    write_json(tmp_path / RECORD, {"files": ["loop/D"]})
    write(tmp_path, {"D": "2"}, inputs=[loop])
    assert content(tmp_path) == {"D": "2"}
