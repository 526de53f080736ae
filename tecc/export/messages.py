"""The messages of the C face, as formats for printf. They say what Python's errors say."""

from __future__ import annotations

from typing import Final

from tecc.runtime.features import lacks_features
from tecc.runtime.pool import MAX_THREADS
from tecc.runtime.signature import MAX_DETAILS, Failure, Signature

_BEFORE_FEATURES, _AFTER_FEATURES = f"this library {lacks_features('|')}".split("|")

FORMATS: Final = {
    "no_tensor": "%s is NULL",
    "no_shape": "%s has dimensions, but its shape is NULL",
    "no_data": "%s has elements, but its data is NULL",
    "bad_rank": "%s has an ndim that is not from 0 to 64",
    "bad_size": "%s has a negative size in its shape",
    "out_of_memory": "out of memory",
    "bad_threads": f"TECC_NUM_THREADS is '%.100s', and not a number from 1 to {MAX_THREADS}",
    "before_features": _BEFORE_FEATURES,
    "after_features": _AFTER_FEATURES,
    # These describe an array.
    "got": "; got ",
    "other_dtype": "an unknown dtype",
    "shape": " with shape (",
    "strides": " and strides (",
    "on": " on ",
    "other_device": "device%lld",
    "device_id": "(%lld)",
    # These make lists.
    "nothing": "",
    "string": "%s",
    "next_string": ", %s",
    "number": "%lld",
    "next_number": ", %lld",
    "close": ")",
    "close_single": ",)",
}
"""`face.ll` knows each as `@text.KEY`."""


def prefix(signature: Signature) -> str:
    return f"function '{signature.name}': "


def plain(text: str) -> str:
    """A zero would end a C string."""
    return text.replace("\0", "?")


def failure_formats(signature: Signature, failure: Failure) -> list[str]:
    """Cut a failure's message into formats that each take the next detail, or none."""
    place = failure.origin.place if failure.culprit is None else ""
    formats = [""]
    for part in (f"{place}: " if place else prefix(signature), *failure.problem):
        if part is not None:
            formats[-1] += plain(part).replace("%", "%%")
        elif len(formats) > MAX_DETAILS:
            formats[-1] += "?"
        else:
            formats[-1] += "%lld"
            formats.append("")
    return formats
