"""Where a drawing lies on the scan. A side is never guessed."""

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.geometry import between, departure, turned
from ivim_bnnet.io.nifti import Image
from ivim_bnnet.scan import Grid

_MATTERS = 0.25  # voxels of the scan: transforms closer than this choose the same voxels


def place(drawing: Image, grid: Grid, shape: tuple[int, ...]) -> tuple[np.ndarray, str]:
    """The mapping from the drawing's voxels to the scan's, and a note if it took a choice."""
    own, scans = _transforms(drawing.grid), _transforms(grid)

    def on_grid(mapping: np.ndarray) -> bool:
        return turned(drawing.data, mapping, shape) is not None

    def agree(one: np.ndarray, other: np.ndarray) -> bool:
        return departure(one @ np.linalg.pinv(other), shape) <= _MATTERS

    plain = between(drawing.affine, grid.affine)
    if not own or not scans:
        if not scans and drawing.data.shape == shape and np.allclose(drawing.affine, grid.affine):
            return np.eye(4), ""
        raise InputError(
            f"{'The scan' if own else 'It'} has no orientation (qform_code and sform_code are 0), "
            "so left cannot be told from right. Save both with the geometry of the scanner."
        )
    mappings = {(a, b): between(own[a], scans[b]) for a in own for b in scans}
    alike = [mapping for (a, b), mapping in mappings.items() if a == b]
    # A header that was copied from the scan's has the same conflict, which then cancels.
    if all(agree(mapping, plain) for mapping in (alike if alike[1:] else mappings.values())):
        if not on_grid(plain) and _is_placeholder(drawing, grid, shape):
            raise InputError(
                "It has no position of its own (its origin is 0 and its axes are not turned), as "
                "when a script saves a bare array. Save it with the affine of the image that it "
                "was drawn on."
            )
        return plain, ""
    # What lands on the scan's very grid by one of its transforms was drawn by that one.
    exact = {pair: mapping for pair, mapping in mappings.items() if on_grid(mapping)}
    if len(own) == 1:
        exact = {(a, b): mapping for (a, b), mapping in exact.items() if a == b} or exact
    for (a, b), mapping in exact.items():
        if agree(mapping, between(drawing.affine, scans[b])) and all(
            agree(mapping, other) for other in exact.values()
        ):
            return mapping, f"A qform and sform disagree; its {a} matches the scan's {b} exactly."
    conflicted = not agree(plain, between(drawing.affine, scans.get("qform", grid.affine)))
    raise InputError(
        f"The qform and sform of {'the scan' if conflicted else 'this file'} disagree, and put "
        "the drawing in different places. Programs differ in which they believe. Set both to the "
        "one that it was drawn by, as with `fslorient -copyqform2sform` or `-copysform2qform`."
    )


def _transforms(grid: Grid) -> dict[str, np.ndarray]:
    """The affines that a header declares, by name."""
    if grid.header is None:
        return {"affine": grid.affine}
    found = {"sform": grid.header.get_sform(coded=True)[0]}
    try:
        found["qform"] = grid.header.get_qform(coded=True)[0]
    except ValueError:  # no program can have drawn by a quaternion that is no rotation
        found["qform"] = None
    return {
        name: affine
        for name, affine in found.items()
        if affine is not None and np.isfinite(affine).all() and np.linalg.det(affine)
    }


def _is_placeholder(drawing: Image, grid: Grid, shape: tuple[int, ...]) -> bool:
    """`np.eye(4)`, or the voxel size alone on an array of the scan's size."""
    steps = drawing.affine[:3, :3]
    if drawing.affine[:3, 3].any() or (steps != np.diag(np.diag(steps))).any():
        return False
    if sorted(drawing.data.shape) == sorted(shape):
        return True
    return bool((abs(np.diag(steps)) == 1).all() and (abs(grid.affine[:3, 3]) > grid.spacing).any())
