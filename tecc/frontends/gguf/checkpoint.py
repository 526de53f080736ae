"""What a file says of a model, and where in it the weights are."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from tecc.frontends.gguf.llama import Config


class Stored(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    """In values, with the dimension that lies along memory last."""
    offset: int


class Checkpoint(NamedTuple):
    path: Path
    config: Config
    context: int
    """The length that it was trained for."""
    rope_base: float
    rope_size: int
    tensors: dict[str, Stored]
    end_token: int | None


def expected_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """List the tensors that a file must have."""
    width, hidden = config.width, config.hidden
    queries, keys = config.heads * config.head_size, config.key_heads * config.head_size
    layer = {
        "attn_norm": (width,),
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        "ffn_norm": (width,),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    shapes = {"token_embd": (config.vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{n}.{name}": x for n in range(config.layers) for name, x in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}
