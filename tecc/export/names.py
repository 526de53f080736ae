"""Names that end up in C."""

from __future__ import annotations

from tecc.runtime.signature import Signature


def parameter_names(signature: Signature) -> list[str]:
    return [f"argument{position + 1}" for position in range(len(signature.params))]
