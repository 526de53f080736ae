"""Three networks in plain PyTorch, with random weights."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


def _convolution(inputs: int, outputs: int, window: int, stride: int) -> Any:
    norm = nn.BatchNorm2d(outputs)
    nn.init.uniform_(norm.running_var, 0.5, 1.5)
    nn.init.normal_(norm.running_mean, std=0.1)
    return nn.Sequential(nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False), norm)


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3, 1)
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18() -> Any:
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return nn.Sequential(
        *(_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *map(_Residual, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    )


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def attend(self, x: Any, **options: Any) -> Any:
        parts = self.query(x), self.key(x), self.value(x)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, **options)
        return self.merge(mixed.transpose(1, 2).flatten(2))


class _Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(_Layer(width, heads) for _ in range(depth))

    def embed(self, tokens: Any) -> Any:
        return self.words(tokens) + self.places(torch.arange(tokens.shape[1]))


class Encoder(_Transformer):
    """As BERT: a norm after each sum, and a mask for the padding."""

    def forward(self, tokens: Any, mask: Any) -> Any:
        x = self.norm(self.embed(tokens))
        for layer in self.layers:
            x = layer.first_norm(x + layer.attend(x, attn_mask=mask[:, None, None]))
            x = layer.second_norm(x + layer.feed(x))
        return x


class Decoder(_Transformer):
    """As GPT-2: a norm before each part, and causal attention. It returns the loss."""

    def __init__(self, vocabulary: int, width: int, heads: int, depth: int) -> None:
        super().__init__(vocabulary, width, heads, depth)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Any, targets: Any) -> Any:
        x = self.embed(tokens)
        for layer in self.layers:
            x = x + layer.attend(layer.first_norm(x), is_causal=True)
            x = x + layer.feed(layer.second_norm(x))
        return functional.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten())
