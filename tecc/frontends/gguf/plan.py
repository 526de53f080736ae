"""The calls that make up one pass through a model. Python and the C handle both follow it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

from tecc.frontends.gguf import llama
from tecc.frontends.gguf.checkpoint import Checkpoint
from tecc.lang.tensor import Tensor

LONGEST_CONTEXT: Final = 1 << 24
MOST_ROWS: Final = 256
"""A longer prompt goes through in parts, which bounds the memory that attention's scores take."""
COUNT, BLOCKS, POSITION, RATES = "count", "blocks", "position", "rates"


class Variable(NamedTuple):
    """An array that is not a weight."""

    dtype: str
    shape: tuple[int | str, ...]
    """A size may be `COUNT`, the number of new tokens, or `BLOCKS`, those of the context."""

    def sized(self, count: int, context: int) -> tuple[int, ...]:
        sizes = {COUNT: count, BLOCKS: -(-context // llama.BLOCK)}
        return tuple(size if isinstance(size, int) else sizes[size] for size in self.shape)


class Step(NamedTuple):
    definition: Callable[..., dict[str, Tensor]]
    inputs: tuple[str, ...]
    """Variables, tensors of the file, `RATES` or `POSITION`."""
    outputs: tuple[str, ...]
    function: str = ""

    @property
    def is_layer(self) -> bool:
        return self.definition in (llama.attend, llama.feed_forward)

    def function_for(self, is_one_token: bool) -> str:
        """A layer is compiled twice, since one token and many need very different schedules."""
        return f"{self.function}_one" if is_one_token and self.is_layer else self.function


class Plan(NamedTuple):
    variables: dict[str, Variable]
    steps: list[Step]
    """The last gives the logits, and so is needed only for the last part of a prompt."""


def plan_for(checkpoint: Checkpoint, name: str) -> Plan:
    config, tensors = checkpoint.config, checkpoint.tensors
    variables = {
        "tokens": Variable("int32", (COUNT,)),
        "logits": Variable("float32", (config.vocabulary,)),
        **dict.fromkeys("xy", Variable("float32", (COUNT, config.width))),
        **dict.fromkeys(("cos", "sin"), Variable("float32", (COUNT, 1, checkpoint.rope_size // 2))),
    }
    table = "token_embd.weight"
    steps = [Step(llama.embed, ("tokens", POSITION, RATES, table), ("x", "cos", "sin"))]
    for layer in range(config.layers):
        attention = [f"blk.{layer}.attn_{x}.weight" for x in ("norm", "q", "k", "v", "output")]
        rest = [f"blk.{layer}.ffn_{x}.weight" for x in ("norm", "gate", "up", "down")]
        state = f"keys{layer}", f"values{layer}"
        dtype = "float32" if tensors[attention[2]].kind == "F32" else "float16"
        variables[state[0]] = Variable(
            dtype, (config.key_heads, BLOCKS, config.head_size, llama.BLOCK)
        )
        variables[state[1]] = Variable(
            dtype, (config.key_heads, BLOCKS, llama.BLOCK, config.head_size)
        )
        steps += [
            Step(llama.attend, ("x", POSITION, "cos", "sin", *state, *attention), ("y",)),
            Step(llama.feed_forward, ("y", *rest), ("x",)),
        ]
    output = "output.weight" if "output.weight" in tensors else table
    steps.append(Step(llama.predict, ("x", "output_norm.weight", output), ("logits",)))

    functions: dict[object, str] = {}

    def named(step: Step) -> Step:
        kinds = tuple(tensors[x].kind for x in step.inputs if x in tensors)
        fresh = f"{name}_{step.definition.__name__}{len(functions)}"
        return step._replace(function=functions.setdefault((step.definition, kinds), fresh))

    return Plan(variables, list(map(named, steps)))
