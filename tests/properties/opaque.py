"""The hand-written statements that random programs use in `extern` and `tensorize`."""

import math

import tecc


def reversed_copy(tensor, kind):
    """Return the elements in the opposite order. `kind` is a kind of loop, or a thread tag."""
    count = math.prod(tensor.shape, start=tecc.const(1))

    def statement(ins, outs):
        ib = tecc.ir_builder.create()
        source, result = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        if "Idx" in kind:
            i = tecc.thread_axis(kind)
            ib.scope_attr(i, "thread_extent", count)
            result[i] = source[count - 1 - i]
        else:
            with ib.for_range(0, count, kind=kind) as i:
                result[i] = source[count - 1 - i]
        return ib.get()

    return tecc.extern(tensor.shape, [tensor], statement, "reversed")


def tile_product(rows, columns, depth, has_reset):
    """Return an intrinsic that multiplies two int32 matrices."""
    X = tecc.placeholder((rows, depth), "int32", "X")
    Y = tecc.placeholder((depth, columns), "int32", "Y")
    k = tecc.reduce_axis((0, depth), "k")
    Z = tecc.compute((rows, columns), lambda i, j: tecc.sum(X[i, k] * Y[k, j], axis=k), "Z")

    def statement(ins, outs, clears, adds):
        ib = tecc.ir_builder.create()
        (x, y), z = ins, ib.buffer_ptr(outs[0])
        with ib.for_range(0, rows) as i, ib.for_range(0, columns) as j:
            if clears:
                z[i, j] = 0
            if adds:
                with ib.for_range(0, depth) as k:
                    z[i, j] = z[i, j] + x[i, k] * y[k, j]
        return ib.get()

    def statements(ins, outs):
        reset = statement(ins, outs, True, False) if has_reset else None
        return statement(ins, outs, True, True), reset, statement(ins, outs, False, True)

    binds = {t: tecc.decl_buffer(t.shape, t.dtype, strides=[tecc.var("s"), 1]) for t in (X, Y, Z)}
    return tecc.decl_tensor_intrin(Z.op, statements, binds=binds)
