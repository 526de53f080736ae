import gc
import weakref

import tecc


def test_one_collection_frees_a_whole_graph():
    x = tecc.placeholder((4,))
    first = weakref.ref(x)
    for _ in range(30):
        x = tecc.ops.sum(tecc.ops.exp(x[:, None] * x), 1)
    tecc.lower(tecc.create_schedule(x), [first(), x])
    del x
    gc.collect()
    assert first() is None
