from tests.support import python


def test_heavy_dependencies_are_loaded_on_first_use():
    script = """
        import sys
        import tecc

        def loaded():
            print([name for name in ("llvmlite", "islpy", "pyopencl") if name in sys.modules])

        loaded()
        B = tecc.compute((4,), lambda i: i)
        tecc.build(tecc.create_schedule(B.op), [B])
        loaded()
    """
    assert python(script).splitlines() == ["[]", "['llvmlite']"]
