"""The builder for the statements of `tecc.extern` and `tecc.decl_tensor_intrin`."""

from tecc.lang.ir_builder import IRBuilder, create

__all__ = ["IRBuilder", "create"]
