"""`build_config` and `PassContext`. tecc's passes are fixed, so no option has an effect."""

from __future__ import annotations

from typing import Any, Final, Self

from tecc.compat.absent import missing
from tecc.compat.base import BadValue, Scoped

_DEFAULTS: Final = {
    **{"auto_unroll_max_step": 0, "auto_unroll_max_depth": 8, "auto_unroll_max_extent": 0},
    **{"unroll_explicit": True, "detect_global_barrier": False, "partition_const_loop": False},
    **{"offset_factor": 0, "data_alignment": -1, "restricted_func": True, "dump_pass_ir": False},
    **{"double_buffer_split_loop": 1, "instrument_bound_checkers": False, "disable_assert": False},
    **{"disable_select_rewriting": False, "disable_vectorize": False, "add_lower_pass": None},
}
_KEYS: Final = {
    *(f"tir.{name}" for name in _DEFAULTS),
    *("tir.UnrollLoop", "tir.LoopPartition", "tir.InjectDoubleBuffer", "tir.HoistIfThenElse"),
    *("tir.Simplify", "tir.noalias", "tir.disable_cse_tir", "tir.disable_storage_rewrite"),
    *("tir.enable_equiv_terms_in_cse_tir", "tir.merge_static_smem", "tir.is_entry_func"),
}


class UnknownOption(BadValue, AttributeError):
    """The two spellings raised different exceptions."""


class _Options(Scoped):
    @classmethod
    def current(cls) -> Self:
        return next(iter(cls.entered()), None) or cls()


def _check(options: dict[str, Any], known: Any) -> None:
    for name, value in options.items():
        if name not in known:
            raise UnknownOption(f"there is no option {name!r}", "leave it out")
        if name.endswith("add_lower_pass") and value:
            raise missing(name)


class build_config(_Options):
    def __init__(self, **options: Any) -> None:
        _check(options, _DEFAULTS)
        vars(self).update(_DEFAULTS | options)


current_build_config = build_config.current


class PassContext(_Options):
    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Any = None,
        disabled_pass: Any = None,
        instruments: Any = None,
        config: Any = None,
    ) -> None:
        if instruments:
            raise missing("PassContext.instruments")
        self.opt_level, self.config = opt_level, dict(config or {})
        self.required_pass, self.disabled_pass = required_pass or [], disabled_pass or []
        _check(self.config, _KEYS)
