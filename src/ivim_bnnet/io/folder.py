"""Output folders that are complete or say that they are not, and that spare the user's files.

A command's record, such as fit.json, is the first file to go and the last to arrive, so a folder
that has it is complete. A hidden list names the files that the command wrote. Only those are ever
replaced or removed. Writers of one record take turns.
"""

import glob
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ivim_bnnet.errors import InputError
from ivim_bnnet.locks import lock_on

_UNFINISHED = ".{}.unfinished-"


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one if the file is missing or holds none."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_text(encoding="utf-8")), dict):
            return content
    return {}


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write JSON that people can read too."""
    text = json.dumps(content, indent=2, ensure_ascii=False)
    # A name from a file system that is not in UTF-8 is kept, in JSON's own escapes.
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def files_in(folder: Path) -> list[str]:
    """The relative names of all files under `folder`."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def check_writable(out: Path, how: str = "with -o") -> None:
    """Refuse a folder that can be neither written to nor made. `how` the user names one."""
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: This is not a folder. Give a folder {how}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: This folder cannot be written to. Give another {how}.")


def check_output(
    out: Path,
    record: str,
    *,
    overwrite: bool,
    inputs: Collection[str | Path] = (),
    names: Collection[str] = (),
) -> None:
    """Refuse if `record` and the files `names` cannot be put into `out`. Writes nothing."""
    check_writable(out)
    # In this order, since another run may be moving in: it lists a file before that appears.
    present = [name for name in (record, *names) if os.path.lexists(out / name)]
    listed = _listed(out, record)
    if foreign := [name for name in present if name not in listed or (out / name).is_dir()]:
        raise InputError(
            f"{out}: {', '.join(foreign[:5])} would be replaced, and this command has no record "
            "of writing that. Move it, or give another folder with -o."
        )
    earlier = _earlier(out, record)
    if earlier and not overwrite:
        raise InputError(
            f"{out}: This folder holds earlier results. Give another with -o, or replace them "
            "with --overwrite."
        )
    replaced = {(out / name).resolve() for name in earlier}
    for path in inputs:
        if Path(path).resolve() in replaced:
            raise InputError(f"{path}: This input would be replaced. Give another folder with -o.")


@contextmanager
def claimed(record: Path) -> Iterator[None]:
    """Keep other writers off `record` and its files. This makes the folder, if there is none."""
    with lock_on(record):
        # What a killed writer left may be the room that this one needs.
        for abandoned in record.parent.glob(glob.escape(_UNFINISHED.format(record.name)) + "*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        yield


@contextmanager
def staged(
    out: Path, record: str, *, overwrite: bool, inputs: Collection[str | Path] = ()
) -> Iterator[Path]:
    """A folder to write into. Its files, `record` among them, move to `out` if all goes well."""
    check_output(out, record, overwrite=overwrite, inputs=inputs)
    created = [path for path in (out, *out.parents) if not path.exists()]
    with ExitStack() as cleanup:
        for path in reversed(created):
            cleanup.callback(_remove_if_empty, path)
        cleanup.enter_context(claimed(out / record))
        own = Path(tempfile.mkdtemp(prefix=_UNFINISHED.format(record), dir=out))
        cleanup.callback(shutil.rmtree, own, ignore_errors=True)
        folder, witness = own / "files", own / "witness"
        folder.mkdir()
        witness.touch()
        yield folder
        names = files_in(folder)
        if not witness.exists():
            raise OSError(f"{out}: This run stood still for so long that another took over.")
        check_output(out, record, overwrite=overwrite, inputs=inputs, names=names)
        _move_in(folder, out, record, names)


def _move_in(folder: Path, out: Path, record: str, names: list[str]) -> None:
    earlier = _earlier(out, record)

    def list_as_ours(files: Collection[str]) -> None:
        write_json(folder / _list_name(record), {"files": sorted(files)})
        (folder / _list_name(record)).replace(out / _list_name(record))

    list_as_ours(earlier | set(names))
    for name in sorted(earlier, key=lambda name: name != record):
        (out / name).unlink()
        if (out / name).parent != out:
            _remove_if_empty((out / name).parent)
    for name in sorted(names, key=lambda name: name == record):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).replace(out / name)
    list_as_ours(names)


def _list_name(record: str) -> str:
    return f".{record}.files"


def _listed(out: Path, record: str) -> set[str]:
    """The files that earlier runs claim. A copy may lack the hidden list."""
    lists = [read_json(out / name).get("files") for name in (_list_name(record), record)]
    names = {str(name) for listed in lists if isinstance(listed, list) for name in listed}
    return {name for name in names if (out / name).parent.resolve().is_relative_to(out.resolve())}


def _earlier(out: Path, record: str) -> set[str]:
    return {name for name in _listed(out, record) if (out / name).is_file()}


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
