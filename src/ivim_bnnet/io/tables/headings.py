"""What the heading of a column says that it holds."""

import re

from ivim_bnnet.io.text import is_number

_LONGEST = 60  # characters: no heading that is known here has more
_UNIT = r"(?:s(?:ec)?\W*mm.{0,3}|ms\W*[µu]m.{0,2}|s/m.{0,2}|ms|s|a\.?u|units?)"
_VALUE = r"(?:val(?:ue|eur|or|ore)?s?|fa[ck]tor|werte?|waarden?|eff(?:ective)?|nominal)"
_KINDS = {
    "bvals": rf"b(?:[\W_]*{_VALUE})?|{_VALUE}[\W_]+(?:de )?b",
    "te": r"te|echo[\W_]*times?|echozeit",
    "cvals": r"c[\W_]*val(?:ue)?s?|flow[\W_]*weightings?",
    "averages": r"(?:n|num|number of)?[\W_]*(?:averages|avgs)|nex|nsa",
    **{axis: rf"(?:g|bvec|grad|dir)[\W_]*{axis}" for axis in "xyz"},
    "index": r"|x|\.\.\.1|unnamed: \d+|index|idx|n[or]|num(?:ber)?|row|vol(?:ume)?|frame",
    "key": r"(?:(?:sub(?:ject)?|patient|participant|case|animal|mouse|ses(?:sion)?|visit|run|scan"
    r"|time[\W_]*point|region|roi|label|organ|tissue|lesion|voxel|slice|curve|name|group)"
    r"[\W_]*(?:id|name|n[or]|number)?|id)",
    "other": r"remarks?|comments?|notes?|quality|qc"
    r"|(?:.*[\W_])?(?:sd|std|std?\W?dev|sem?|var|variance|error|count|n?voxels)|n"
    r"|(?:sd|std|sem)[\W_].*",
}
# After the word may come a unit, and the .1 or ...3 with which programs tell repeats apart.
_HEADING = re.compile(
    "(?i)(?:"
    + "|".join(f"(?P<{kind}>{words})" for kind, words in _KINDS.items())
    + rf")(?:[\W_]+(?:in )?{_UNIT})?\W*(?:\.\d+)?"
)
# 50, b50, b = 50, b_50, b50 (s/mm²), R's X50. The .1 and .2 after repeats pass for jitter.
_B_VALUE = re.compile(
    r"(?i)(?:(?:b(?:[-_ ]?val(?:ue)?)?[\s=_:]*)|(?-i:X))?(-?[\d.,e+-]+)\W*(?:s/mm.{0,3})?"
)
_ONLY_UNIT = re.compile(rf"(?i)\W*{_UNIT}?\W*")


def kinds_of(headings: list[str]) -> list[str | None]:
    """For each heading a column of `Acquisition`, x, y, z, index, key, other, or None."""
    kinds = []
    for place, heading in enumerate(headings):
        words = heading.lstrip("# ")
        match = _HEADING.fullmatch(words) if len(words) < _LONGEST else None
        # Beside curves called A or C, B is a curve too.
        lettered = (
            place and words in ("b", "B") and {chr(ord(words) + i) for i in (-1, 1)} & {*headings}
        )
        kinds.append(match.lastgroup if match and not lettered else None)
    return kinds


def b_value_in(heading: str) -> str | None:
    """The number in a heading such as `b50`."""
    if is_number(heading):
        return heading
    match = _B_VALUE.fullmatch(heading) if len(heading) < _LONGEST else None
    return match[1] if match and is_number(match[1]) else None


def is_unit(cell: str) -> bool:
    """Whether a cell is empty or holds a unit alone."""
    return len(cell) < _LONGEST and _ONLY_UNIT.fullmatch(cell) is not None
