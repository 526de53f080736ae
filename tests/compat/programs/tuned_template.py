"""A template whose candidates include one that is refused and one that is wrong."""

import numpy as np
import tvm
from tvm import autotvm, te
from tvm.contrib import utils


@autotvm.template("tests/scale")
def scale(rows, columns):
    X = te.placeholder((rows, columns), name="X")
    Y = te.compute(X.shape, lambda i, j: X[i, j] * 3, name="Y")
    s = te.create_schedule(Y.op)
    i, j = s[Y].op.axis
    cfg = autotvm.get_config()
    cfg.define_split("tile", j, num_outputs=2, filter=lambda entity: entity.size[-1] in (1, 8))
    cfg.define_knob("style", ["vector", "refused", "wrong"])
    _, inner = cfg["tile"].apply(s, Y, j)
    s[Y].vectorize(inner)
    if cfg["style"].val == "refused":
        s[Y].bind(i, te.thread_axis("blockIdx.x"))
    if cfg["style"].val == "wrong":
        s[Y].set_store_predicate(i > 0)
    used.append((cfg.is_fallback, cfg["tile"].size, cfg["style"].val))
    return s, [X, Y]


used = []
task = autotvm.task.create("tests/scale", args=(32, 64), target="llvm")
assert len(task.config_space) == 6 and task.flop == 32 * 64
temp = utils.tempdir()
log = temp.relpath("scale.log")
option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(number=2))
tuner = autotvm.tuner.XGBTuner(task)
tuner.tune(n_trial=10, measure_option=option, callbacks=[autotvm.callback.log_to_file(log)])

records = list(autotvm.record.load_from_file(log))
errors = {(inp.config["style"].val, result.error_no) for inp, result in records}
assert len(records) == 6 and errors == {("vector", 0), ("refused", 1), ("wrong", 5)}
best = min((record for record in records if not record[1].error_no), key=lambda x: x[1].costs)
assert tuner.best_config.index == best[0].config.index

with autotvm.apply_history_best(log), tvm.target.Target("llvm"):
    scale(32, 16)
    assert used[-1] == (True, [-1, 1], "vector")
    func = tvm.build(*scale(32, 64))
    assert used[-1] == (False, best[0].config["tile"].size, "vector")
x, y = np.random.rand(32, 64).astype("float32"), tvm.nd.empty((32, 64))
func(tvm.nd.array(x), y)
tvm.testing.assert_allclose(y.numpy(), x * 3)
