"""Finds the diffusion scans of a BIDS data set, and the files that belong to each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.models import get_model

IMAGE = (".nii", ".nii.gz")

# Entities that say which acquisition a file belongs to. Others, such as desc, say what it is.
_SOURCE_KEYS = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "chunk")
_OWN_SPACES = ("dwi", "dwiref", "orig", "native", "individual", "scanner")
_CHOOSING_KEYS = ("desc", "seg", "res")  # those that tell one scan's masks apart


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
        return "_".join("-".join(filter(None, pair)) for pair in self.entities.items())

    def without(self, key: str) -> BidsFile:
        """The same file, as if its name lacked this entity."""
        return replace(self, entities={k: v for k, v in self.entities.items() if k != key})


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
    cval: BidsFile | None = None
    imaginary: BidsFile | None = None  # where `dwi` is a real part
    sidecars: tuple[BidsFile, ...] = ()  # a later one overrides an earlier
    # For a model of echo times, the scan's images, of which `dwi` is the first.
    echoes: tuple[Sources, ...] = ()

    @property
    def files(self) -> dict[str, BidsFile]:
        """Every file that is present, by its role."""
        found = {role: file for role, file in vars(self).items() if isinstance(file, BidsFile)}
        for number, echo in enumerate(self.echoes, 1):
            described = {f"sidecar {n}": file for n, file in enumerate(echo.sidecars, 1)}
            found |= {f"echo {number} {role}": f for role, f in (echo.files | described).items()}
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

    def scans(self, labels: Sequence[str] = (), model: str | None = None) -> list[Sources]:
        """The scans of these participants (`01` or `sub-01`), or of all.

        For a `model` that needs echo times, files that differ only in `echo-` make one scan.
        """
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
        images = [
            self._image(files)
            for files in found.values()
            if self._chosen(files[0]) and not self._has_magnitude(files[0])
        ]
        if model is not None and "te" in get_model(model).columns:
            images = _join_echoes(images)
        scans = [self._with_masks(image) for image in images]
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

    def _part(self, dwi: BidsFile, part: str) -> BidsFile | None:
        wanted = (dwi.entities | {"part": part}, dwi.suffix)
        listing = self._listing(dwi.root, dwi.relative.parent)
        images = (file for file in listing if file.extension in IMAGE)
        return next((file for file in images if (file.entities, file.suffix) == wanted), None)

    def _has_magnitude(self, dwi: BidsFile) -> bool:
        return dwi.entities.get("part") == "real" and self._part(dwi, "mag") is not None

    def _image(self, files: list[BidsFile]) -> Sources:
        """An image with the files that describe it."""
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
            levels = [sorted(level, key=_entity_count) for level in self._levels(dwi, ".json")]
            return Sources(
                dwi,
                bval=bval,
                bvec=self._inherited(dwi, ".bvec"),
                cval=self._inherited(dwi, ".cval"),
                imaginary=self._part(dwi, "imag") if dwi.entities.get("part") == "real" else None,
                sidecars=tuple(file for level in reversed(levels) for file in level),
            )
        except InputError as error:
            return Sources(dwi, problem=str(error))

    def _with_masks(self, image: Sources) -> Sources:
        if image.problem:
            return image
        # The echoes share a grid, so the mask of the first serves them all.
        dwi = image.echoes[0].dwi if image.echoes else image.dwi
        try:
            masks = self._derived(dwi, "mask")
            plain = [file for file in masks if "label" not in file.entities]
            mask = _choose(plain, dwi, self._mask_desc, "--mask-desc")
            dseg = _choose(self._derived(dwi, "dseg"), dwi, self._rois_desc, "--rois-desc")
            regions = {}
            for name in sorted({file.entities["label"] for file in masks if file not in plain}):
                own = [file for file in masks if file.entities.get("label") == name]
                if file := _choose(own, dwi, self._rois_desc, "--rois-desc"):
                    regions[name] = file
            names = self._inherited(dseg, ".tsv") if dseg else None
            return replace(image, mask=mask, dseg=dseg, names=names, region_masks=regions)
        except InputError as error:
            return Sources(image.dwi, problem=str(error))

    def _inherited(self, file: BidsFile, extension: str) -> BidsFile | None:
        """BIDS' inheritance principle: the nearest file whose entities all match."""
        nearest = next(filter(None, self._levels(file, extension)), [])
        return _closest(nearest, "Keep one.", keys=file.entities)

    def _levels(self, file: BidsFile, extension: str) -> list[list[BidsFile]]:
        """The files that apply to this one, in each folder from its own upward."""
        return [
            [
                other
                for other in self._listing(file.root, folder)
                if (other.suffix, other.extension) == (file.suffix, extension)
                and _agrees(other, file, other.entities)
            ]
            for folder in file.relative.parents
        ]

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


def _entity_count(file: BidsFile) -> int:
    return len(file.entities)


def _join_echoes(images: list[Sources]) -> list[Sources]:
    groups = defaultdict(list)
    for image in images:
        groups[image.dwi.relative.parent, image.dwi.without("echo").stem].append(image)
    joined = []
    for group in groups.values():
        group.sort(key=lambda image: image.dwi.entities.get("echo", "").zfill(9))
        problem = next((image.problem for image in group if image.problem), None)
        dwi = group[0].dwi.without("echo")
        joined.append(replace(group[0], dwi=dwi, echoes=tuple(group), problem=problem))
    return joined


def _choose(
    files: list[BidsFile], dwi: BidsFile, wanted: str | None, option: str
) -> BidsFile | None:
    """The mask that has the `wanted` entities, such as `organs` or `seg-organs_res-hi`."""
    for choice in wanted.split("_") if wanted else ():
        key, _, value = choice.rpartition("-")
        keys = [key] if key else _CHOOSING_KEYS
        files = [file for file in files if value in map(file.entities.get, keys)]
    # Any resolution can be resampled, but the scan's own was made for it.
    native = [file for file in files if file.entities.get("res") == dwi.entities.get("res")]
    others = [
        file
        for file in files
        if all(file.without("res").entities != own.without("res").entities for own in native)
    ]
    return _closest(native + others, f"Choose with {option}, by their desc-, seg- or res-.")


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
