"""Finds the diffusion scans of a BIDS data set, and the files that belong to each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from ivim_bnnet.errors import InputError

IMAGE = (".nii", ".nii.gz")

# Entities that say which acquisition a file belongs to. Others, such as desc, say what it is.
_SOURCE_KEYS = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "chunk")
_OWN_SPACES = ("dwi", "dwiref", "orig", "native", "individual", "scanner")


@dataclass(frozen=True)
class BidsFile:
    """A file and the parts of its name: `key-value_key-value_suffix.extension`."""

    root: Path
    relative: PurePath
    entities: dict[str, str]
    suffix: str
    extension: str

    @property
    def path(self) -> Path:
        return self.root / self.relative

    @property
    def stem(self) -> str:
        """The entities as they stand in the name, such as `sub-01_run-2`."""
        return self.relative.name.rpartition("_")[0]


@dataclass(frozen=True)
class Sources:
    """One scan's files. `problem` says why they could not be told, and fails only this scan."""

    dwi: BidsFile
    bval: BidsFile | None = None
    bvec: BidsFile | None = None
    mask: BidsFile | None = None
    dseg: BidsFile | None = None
    names: BidsFile | None = None
    region_masks: dict[str, BidsFile] = field(default_factory=dict)
    problem: str | None = None

    @property
    def files(self) -> dict[str, BidsFile]:
        """Every file that is present, by its role."""
        found = {role: file for role, file in vars(self).items() if isinstance(file, BidsFile)}
        return found | {f"region {name}": file for name, file in self.region_masks.items()}


class Layout:
    """A data set, with the derivatives folders that hold its masks and regions.

    `only` keeps the scans with these entities, such as `acq-ivim`; values of one key are choices.
    """

    def __init__(
        self,
        root: Path,
        derivatives: Sequence[Path] = (),
        mask_desc: str | None = None,
        rois_desc: str | None = None,
        only: Sequence[str] = (),
    ) -> None:
        for folder in (root, *derivatives):
            if not folder.is_dir():
                raise InputError(f"{folder}: No such folder.")
        if (mask_desc or rois_desc) and not derivatives:
            raise InputError("--mask-desc and --rois-desc choose among files of --derivatives.")
        self.root = root.resolve()
        self.derivatives = list(dict.fromkeys(folder.resolve() for folder in derivatives))
        self._mask_desc, self._rois_desc = mask_desc, rois_desc
        self._only = [_parse(root, PurePath(f"{entity}_dwi")) for entity in only]
        self._listings: dict[Path, list[BidsFile]] = {}

    def scans(self, labels: Sequence[str] = ()) -> list[Sources]:
        """The scans of these participants (`01` or `sub-01`), or of all."""
        present = sorted(path.name for path in self.root.glob("sub-*") if path.is_dir())
        wanted = {"sub-" + label.removeprefix("sub-") for label in labels}
        if unknown := sorted(wanted.difference(present)):
            raise InputError(f"The data set has no folder {', '.join(unknown)}.")
        found: dict[tuple[Path, str], list[BidsFile]] = defaultdict(list)
        for participant in sorted(wanted) or present:
            sessions = sorted((self.root / participant).glob("ses-*"))
            for folder in (self.root / participant, *sessions):
                for file in self._listing(self.root, folder.relative_to(self.root) / "dwi"):
                    signal = file.entities.get("part") not in ("phase", "imag")
                    if file.suffix == "dwi" and file.extension in IMAGE and signal:
                        found[folder, file.stem].append(file)
        # A batch job for a participant who has no diffusion scan has nothing to do.
        if not found and not (wanted and any(self.root.glob("sub-*/**/dwi/*_dwi.nii*"))):
            raise InputError(
                f"{self.root}: There is no scan named like sub-01/dwi/sub-01_dwi.nii.gz or "
                "sub-01/ses-1/dwi/sub-01_ses-1_dwi.nii.gz. Give the top folder of a BIDS data set."
            )
        scans = [self._sources(files) for files in found.values() if self._chosen(files[0])]
        if not scans and not wanted:
            raise InputError("No scan has the entities of --only. Write them like acq-ivim.")
        if not wanted and self.derivatives and not any(map(has_derivatives, scans)):
            raise InputError(
                "No scan has a mask or regions in --derivatives. Give the folder that holds "
                "files such as sub-01/dwi/sub-01_desc-brain_mask.nii.gz or sub-01_dseg.nii.gz."
            )
        return scans

    def _chosen(self, dwi: BidsFile) -> bool:
        keys = {key for choice in self._only for key in choice.entities}
        met = [choice for choice in self._only if _agrees(choice, dwi, choice.entities)]
        return keys == {key for choice in met for key in choice.entities}

    def _sources(self, files: list[BidsFile]) -> Sources:
        dwi = files[0]
        try:
            _only(files, "Keep one, or give them different names.")
            folders = [
                f"{key}-{dwi.entities[key]}" for key in ("sub", "ses") if key in dwi.entities
            ]
            if list(dwi.relative.parts[:-2]) != folders:
                raise InputError(f"The name does not match its folder, {dwi.relative.parent}.")
            bval = self._inherited(dwi, ".bval") or self._inherited(dwi, ".bvals")
            if bval is None:
                raise InputError(
                    f"There is no {dwi.stem}_dwi.bval beside the image, and no dwi.bval above it."
                )
            masks = self._derived(dwi, "mask")
            plain = [file for file in masks if "label" not in file.entities]
            mask = _closest(_with_desc(plain, self._mask_desc), "Choose with --mask-desc.")
            advice = "Choose with --rois-desc."
            dseg = _closest(_with_desc(self._derived(dwi, "dseg"), self._rois_desc), advice)
            labelled = defaultdict(list)
            for file in _with_desc(masks, self._rois_desc):
                if "label" in file.entities:
                    labelled[file.entities["label"]].append(file)
            regions = {name: _closest(group, advice) for name, group in sorted(labelled.items())}
            return Sources(
                dwi,
                bval=bval,
                bvec=self._inherited(dwi, ".bvec"),
                mask=mask,
                dseg=dseg,
                names=self._inherited(dseg, ".tsv") if dseg else None,
                region_masks={name: file for name, file in regions.items() if file},
            )
        except InputError as error:
            return Sources(dwi, problem=str(error))

    def _inherited(self, file: BidsFile, extension: str) -> BidsFile | None:
        """BIDS' inheritance principle: the nearest file whose entities all match."""
        for folder in file.relative.parents:
            candidates = [
                other
                for other in self._listing(file.root, folder)
                if (other.suffix, other.extension) == (file.suffix, extension)
                and _agrees(other, file, other.entities)
            ]
            if candidates:
                return _closest(candidates, "Keep one.", keys=file.entities)
        return None

    def _derived(self, dwi: BidsFile, suffix: str) -> list[BidsFile]:
        space = dwi.entities.get("space")
        spaces = (None, space) if space else (None, *_OWN_SPACES)
        return [
            file
            for root in self.derivatives
            for folder in dwi.relative.parents
            for file in self._listing(root, folder)
            if file.suffix == suffix
            and file.extension in IMAGE
            and file.entities.get("space") in spaces
            and _agrees(file, dwi, set(_SOURCE_KEYS).intersection(file.entities))
        ]

    def _listing(self, root: Path, folder: PurePath) -> list[BidsFile]:
        if root / folder not in self._listings:
            # Not glob, which would pass over a folder that it may not read.
            paths = (root / folder).iterdir() if (root / folder).is_dir() else ()
            names = sorted(path.name for path in paths if not path.name.startswith("."))
            self._listings[root / folder] = [_parse(root, folder / name) for name in names]
        return self._listings[root / folder]


def has_derivatives(sources: Sources) -> bool:
    """Whether a mask or regions were found, or may have been but for a problem."""
    return bool(sources.mask or sources.dseg or sources.region_masks or sources.problem)


def _parse(root: Path, relative: PurePath) -> BidsFile:
    *pairs, ending = relative.name.split("_")
    suffix, dot, extension = ending.partition(".")
    entities = {key: value for key, _, value in (pair.partition("-") for pair in pairs)}
    return BidsFile(root, relative, entities, suffix.lower(), dot + extension.lower())


def _agrees(one: BidsFile, other: BidsFile, keys: Iterable[str]) -> bool:
    def value(file: BidsFile, key: str) -> str | None:
        text = file.entities.get(key)
        return re.sub("^0+", "", text) if text and key in ("run", "echo", "chunk") else text

    return all(value(one, key) == value(other, key) for key in keys)


def _with_desc(files: list[BidsFile], desc: str | None) -> list[BidsFile]:
    if desc is None:
        return files
    return [file for file in files if file.entities.get("desc") == desc.removeprefix("desc-")]


def _closest(
    files: list[BidsFile], advice: str, keys: Iterable[str] = _SOURCE_KEYS
) -> BidsFile | None:
    """The file that names the scan most exactly."""
    if not files:
        return None
    counts = [len(file.entities.keys() & keys) for file in files]
    return _only([f for f, n in zip(files, counts, strict=True) if n == max(counts)], advice)


def _only(files: list[BidsFile], advice: str) -> BidsFile:
    if len(files) > 1:
        names = " and ".join(file.relative.as_posix() for file in files)
        raise InputError(f"{names} apply equally. {advice}")
    return files[0]
