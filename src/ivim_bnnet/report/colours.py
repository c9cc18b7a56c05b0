"""Colour scales, kept here because importing Matplotlib takes longer than the whole report."""

import numpy as np

# Every fifteenth entry of the perceptually uniform maps by Smith and van der Walt (CC0).
_ANCHORS = {
    "viridis": "440154 481769 472a7a 433d84 3d4e8a 355e8d 2e6d8e 297b8e 23898e 1f978b 21a585 "
    "2eb37c 46c06f 65cb5e 89d548 b0dd2f d8e219 fde725",
    "magma": "000004 090720 1a1042 311165 4a1079 621980 792282 912b81 aa337d c23b75 d9466b "
    "ec5860 f7725c fc8e64 feaa74 fec68a fde2a3 fcfdbf",
    # Blue to orange through grey, for changes.
    "diverging": "08519c 3b8bd0 a9cfe8 f0f0f0 fdc486 f07c1d b33c00",
}

# Okabe and Ito's set, which stays distinct for colour-blind readers, and three more.
DISTINCT = (
    "#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#0072b2",
    "#ffffff", "#a6ff6b", "#9d7bff",
)  # fmt: skip


def colour_table(name: str, levels: int) -> np.ndarray:
    """(levels, 3) bytes of red, green and blue."""
    anchors = np.frombuffer(bytes.fromhex(_ANCHORS[name]), np.uint8).reshape(-1, 3)
    places = np.linspace(0, len(anchors) - 1, levels)
    channels = [np.interp(places, np.arange(len(anchors)), channel) for channel in anchors.T]
    return np.rint(np.column_stack(channels)).astype(np.uint8)


def gradient(name: str) -> str:
    """The scale as a CSS background."""
    return f"linear-gradient(to right, #{', #'.join(_ANCHORS[name].split())})"
