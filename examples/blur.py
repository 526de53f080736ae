"""A 3 x 3 box blur in two stages on the CPU, computed in tiles that stay in the cache."""

import numpy as np

import tecc

height, width = tecc.var("height"), tecc.var("width")
image = tecc.placeholder((height, width), name="image")
across = tecc.compute(
    (height, width - 2),
    lambda y, x: (image[y, x] + image[y, x + 1] + image[y, x + 2]) / 3,
    name="across",
)
blurred = tecc.compute(
    (height - 2, width - 2),
    lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) / 3,
    name="blurred",
)

s = tecc.create_schedule(blurred.op)
yo, xo, _, xi = s[blurred].tile(*blurred.op.axis, 32, 256)
s[blurred].parallel(yo)
s[blurred].vectorize(s[blurred].split(xi, factor=16)[1])
# tecc works out that a tile of 32 rows needs 34 rows of the first stage.
s[across].compute_at(s[blurred], xo)
s[across].vectorize(s[across].split(across.op.axis[1], factor=16)[1])
print(tecc.lower(s, [image, blurred]))

blur = tecc.build(s, [image, blurred], "llvm", name="blur")
pixels = np.random.default_rng(0).random((481, 643), np.float32)
result = np.empty((479, 641), np.float32)
blur(pixels, result)

windows = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3))
np.testing.assert_allclose(result, windows.mean(axis=(2, 3)), rtol=1e-5)
print("The blurred image agrees with NumPy's.")
