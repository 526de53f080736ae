"""Trains a small convolutional network. Each step, with its gradients and AdamW, is one program."""

import numpy as np

import tecc
from tecc import ops

CLASSES, SIDE = 4, 16
rng = np.random.default_rng(0)


def stripes(count):
    """Noisy images of stripes. The class is their direction."""
    labels = rng.integers(CLASSES, size=count)
    angle = (labels * np.pi / CLASSES).reshape(-1, 1, 1, 1)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    phase = rng.uniform(0, 2 * np.pi, angle.shape)
    waves = np.sin(rows * np.cos(angle) + columns * np.sin(angle) + phase)
    return (waves + rng.normal(size=waves.shape)).astype("float32"), labels


@tecc.jit
def scores(weights, images):
    features = ops.relu(ops.conv2d(images, weights["filters"], stride=2, padding=2))
    return ops.linear(ops.mean(features, (2, 3)), weights["matrix"], weights["bias"])


@tecc.jit
def step(weights, moments, images, labels, number):
    loss = ops.cross_entropy(scores(weights, images), labels)
    gradients = tecc.gradient(loss, list(weights.values()))
    new_weights, new_moments = {}, {}
    for name, gradient in zip(weights, gradients, strict=True):
        updated = ops.adamw(weights[name], gradient, *moments[name], number, lr=0.01)
        new_weights[name], new_moments[name] = updated[0], updated[1:]
    return new_weights, new_moments, loss


shapes = {"filters": (16, 1, 5, 5), "matrix": (CLASSES, 16), "bias": (CLASSES,)}
weights = {name: rng.normal(0, 0.1, shape).astype("float32") for name, shape in shapes.items()}
moments = {name: (np.zeros_like(w), np.zeros_like(w)) for name, w in weights.items()}
for number in range(1, 201):
    # As a NumPy float, the step's number does not cause a compilation of its own.
    weights, moments, loss = step(weights, moments, *stripes(32), np.float32(number))
    if number == 1 or number % 50 == 0:
        print(f"step {number:3}: loss {loss:.3f}")

images, labels = stripes(1000)
found = scores(weights, images)
accuracy = np.mean(found.argmax(1) == labels)
assert accuracy > 0.95

padded = np.pad(images[:, 0], [(0, 0), (2, 2), (2, 2)])
windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))[:, ::2, ::2]
features = np.maximum(np.einsum("nijrs,crs->ncij", windows, weights["filters"][:, 0]), 0)
expected = features.mean((2, 3)) @ weights["matrix"].T + weights["bias"]
np.testing.assert_allclose(found, expected, atol=1e-4)
print(f"accuracy on new images: {accuracy:.1%}, with the same scores as NumPy")
