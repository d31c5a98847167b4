"""The rows that are plainly not data. Any other row stays, to be read or refused."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from fleetdrill.tables.arrays import Flags, Indexes
from fleetdrill.tables.columns import Column, Form, Shape
from fleetdrill.tables.times import cell_as_text

CLOCK_NOT_SET = "the clock was not set"
_NO_TIME_YET = (
    r".*\b(not? ?(set|sync\w*|time|valid|fix)|un(set|synced|known)|invalid|(since|after) "
    r"(boot|start ?up|power\W?(up|on)|reset))\b.*|0+[-/.]0+[-/.]\d+\b.*|[-?_]+([-/.: ]+[-?_]+){2,}"
)
_LIKE_A_DATE = r"\d+\W\w+\W\d.*"
# Any other text in the device's column may be a device that sent nothing, which must not vanish.
_NOT_A_DEVICE = (
    r"\W*|.*:(\s.*)?|\(?\d+ rows?\b.*|(grand )?totals?|sum|count|average|mean|min(imum)?"
    r"|max(imum)?|end( of .*)?|(exported|generated|report|page|signed)\b.*"
)


def rows_to_skip(
    shapes: Indexes,
    is_data: Flags,
    leading_role: str,
    leading: Column,
    leading_name: str,
    devices: Column | None,
    columns: Collection[Column],
) -> Iterator[tuple[str, Flags]]:
    """Each reason that applies, with its rows. `leading` is the column that marks a row as data."""
    if leading_role == "time" and len(leading.texts) > len(Form):
        has_no_time = _matching(leading, _NO_TIME_YET) & (shapes == Shape.ORDINARY)
        if has_no_time.any():
            yield CLOCK_NOT_SET, has_no_time
            is_data = is_data | has_no_time
    if is_data.all():
        return
    looks_like_data = _matching(leading, _LIKE_A_DATE)
    looks_like_data |= (leading.codes >= Form.NUMBER) & (leading.codes < len(Form))
    if devices is not None:
        looks_like_data |= ~_matching(devices, _NOT_A_DEVICE)
    rows = np.flatnonzero(is_data | (looks_like_data & (shapes == Shape.ORDINARY)))
    is_below, is_above = np.zeros((2, shapes.size), bool)
    if rows.size:
        is_below[rows[-1] + 1 :] = True
        for row in range(rows[0]):
            is_above[row] = not re.search(r"\d", "".join(cell_as_text(c, row) for c in columns))
    undecided = ~is_data
    for reason, applies in (
        ("empty", shapes == Shape.BLANK),
        ("inside a quoted cell", shapes == Shape.CONTINUED),
        ("a comment", shapes == Shape.COMMENT),
        ("the header again", _matching(leading, re.escape(leading_name))),
        ("between the header and the data", is_above),
        ("below the table", is_below),
    ):
        if (skipped := applies & undecided).any():
            yield reason, skipped
            undecided &= ~skipped


def _matching(column: Column, pattern: str) -> Flags:
    matches = re.compile(pattern, re.IGNORECASE).fullmatch
    return np.array([matches(" ".join(text.split())) is not None for text in column.texts])[
        column.codes
    ]
