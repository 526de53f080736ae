"""Each module of classic TVM, in both spellings, and where its names come from.

An entry is a module of tecc and the names taken from it. `a=b` is our `b` under the name `a`.
`a_*=b` is every name that starts so, and `a_*=b*` makes each by calling `b` with its ending.
"""

from __future__ import annotations

import re
from typing import Final

Names = tuple[tuple[str, str], ...]

_MATH: Final[Names] = (
    ("tecc", "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh div erf exp2"),
    (
        "tecc",
        "exp10 floor fmod hypot isfinite isinf isnan ldexp log log1p log2 log10 max max_value",
    ),
    ("tecc", "min min_value nearbyint nextafter popcount power pow=power reinterpret round rsqrt"),
    ("tecc", "sigmoid sin sinh sqrt tan tanh trunc truncdiv truncmod indexdiv indexmod"),
    ("tecc", "comm_reducer if_then_else"),
    (".expressions", "all any ceildiv clz exp floordiv floormod likely=unchanged sum trace"),
    ("operator", "add subtract=sub multiply=mul"),
)
_CALLS: Final[Names] = (
    ("tecc", "call_extern call_pure_extern"),
    (".expressions", "call_packed"),
    (".intrinsics", "call_intrin call_pure_intrin=call_intrin"),
    (".intrinsics", "call_llvm_intrin call_llvm_pure_intrin=call_llvm_intrin"),
    (".statements", "decl_buffer"),
)
_TENSOR_CLASSES: Final[Names] = (
    ("tecc.lang.tensor", "Tensor TensorSlice=_Row Operation PlaceholderOp ComputeOp"),
    ("tecc.lang.scan", "ScanOp"),
    ("tecc.lang.extern", "ExternOp"),
    ("tecc.lang.intrinsics", "TensorIntrin"),
)
_TENSORS: Final[Names] = (
    ("tecc", "reduce_axis thread_axis"),
    (".expressions", "var size_var"),
    (".tensors", "placeholder compute scan extern decl_tensor_intrin tag_scope"),
    (".scheduling", "create_schedule"),
)
_SCHEDULES: Final[Names] = (
    ("tecc.schedule.schedule", "Schedule"),
    ("tecc.schedule.stage", "Stage"),
    ("tecc.schedule.relations", "Split Fuse Singleton=Unit"),
    ("tecc.lang.buffers", "Buffer=BufferView"),
    (".nodes", "IterVar"),
    (".scheduling", "create_schedule InferBound AutoInlineInjective"),
    (
        ".scheduling",
        "AutoInlineElemWise=AutoInlineInjective AutoInlineBroadcast=AutoInlineInjective",
    ),
    (".building", "ScheduleOps"),
)
_NODES: Final[Names] = (
    (".nodes", "PrimExpr Expr=PrimExpr Var SizeVar IterVar IntImm UIntImm=IntImm FloatImm Cast"),
    (".nodes", "Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE And Or Not Select"),
    (".nodes", "Let Call Load BufferLoad ProducerLoad Broadcast"),
)
_STATEMENTS: Final[Names] = (
    ("tecc.ir.stmt", "Stmt"),
    (".nodes", "For ForKind Store BufferStore Evaluate IfThenElse SeqStmt stmt_seq Block=stmt_seq"),
    (".nodes", "LetStmt"),
)
_DEVICES: Final[Names] = (
    ("tecc.runtime.device", "Device TVMContext=Device"),
    (".targets", "device context=device cpu opencl cl=opencl cuda gpu=cuda rocm metal mtl=metal"),
    (".targets", "vulkan vpi opengl ext_dev hexagon webgpu"),
)
_ARRAYS: Final[Names] = (
    *_DEVICES,
    ("tecc.nd", "NDArray"),
    (".runtime", "array empty from_dlpack"),
)
_FUNCTIONS: Final[Names] = (
    (".runtime", "register_func get_global_func list_global_func_names remove_global_func"),
)
_MODULES: Final[Names] = (
    (".module", "Module load_module load=load_module system_lib"),
    (".targets", "enabled"),
)
_BUILDING: Final[Names] = (
    (".building", "lower build schedule_to_module=lower"),
    (".options", "build_config current_build_config"),
)
_ERRORS: Final[Names] = (("tecc", "TVMError=TeccError InternalError=TeccError"),)
_PASSES: Final[Names] = ((".options", "PassContext"),)
_SCHEDULERS: Final[Names] = ((".topi", "schedule_*=schedule_for_current"),)
_NETWORKS: Final[Names] = (
    (".topi", "conv2d conv2d_nchw dense matmul=nn_matmul pool2d pool pad softmax log_softmax"),
    (".topi", "leaky_relu flatten get_pad_tuple get_const_int"),
    ("tecc.ops", "relu"),
)
_REFERENCES: Final[Names] = (
    (".topi_testing", "conv2d_nchw_python conv2d_nhwc_python conv2d_hwcn_python softmax_python"),
    (".topi_testing", "log_softmax_python dilate_python"),
    (".topi", "get_*=scheduler_for_target* get_conv2d_nchw_implement"),
)

MODULES: Final[dict[str, Names]] = {
    "tvm": (
        *_MATH,
        *_CALLS,
        *_TENSORS,
        *_DEVICES,
        *_FUNCTIONS,
        *_BUILDING,
        *_ERRORS,
        (".expressions", "const convert int8 int32 float32"),
        ("tecc", "select=if_then_else"),
        ("collections.abc", "Function=Callable"),
        (".intrinsics", "register_intrin_rule"),
        (".building", "IRModule"),
        (".nodes", "Range"),
        (".runtime", "__version__=VERSION DataType"),
    ),
    "tvm.te": (
        *_MATH,
        *_TENSORS,
        *_TENSOR_CLASSES,
        ("tecc.schedule.schedule", "Schedule"),
        ("tecc.schedule.stage", "Stage"),
        ("tecc", "gradient"),
        (".expressions", "const=te_const"),
        (".building", "create_prim_func"),
        (".layouts", "AXIS_SEPARATOR"),
    ),
    "tvm.te.schedule": _SCHEDULES,
    "tvm.te.tensor": _TENSOR_CLASSES,
    "tvm.tir": (
        *_MATH,
        *_CALLS,
        *_NODES,
        *_STATEMENTS,
        ("tecc.lang.buffers", "Buffer=BufferView"),
        ("operator", "shift_left=lshift shift_right=rshift bitwise_not=invert"),
        ("operator", "bitwise_and=and_ bitwise_or=or_ bitwise_xor=xor"),
        (".expressions", "const convert infinity cast"),
        (".intrinsics", "CallEffectKind tvm_storage_sync vscale"),
        (".building", "PrimFunc"),
    ),
    "tvm.tir.ir_builder": ((".statements", "create IRBuilder"),),
    "tvm.ir": (
        (".nodes", "PrimExpr Range structural_equal assert_structural_equal"),
        (".intrinsics", "register_op_attr register_intrin_lowering"),
        (".building", "IRModule"),
    ),
    "tvm.ir_pass": (
        (".nodes", "Equal=structural_equal Simplify=simplified CanonicalSimplify=simplified"),
        (".building", "MakeAPI"),
        (".expressions", "LowerTVMBuiltin=unchanged LowerIntrin=unchanged"),
    ),
    "tvm.container": (("builtins", "Map=dict String=str"), ("collections.abc", "Array=Sequence")),
    "tvm.arith": ((".nodes", "Analyzer"),),
    "tvm.transform": _PASSES,
    "tvm.driver": _BUILDING,
    "tvm.error": _ERRORS,
    "tvm._ffi": (*_ERRORS, *_FUNCTIONS),
    "tvm.nd": _ARRAYS,
    "tvm.module": _MODULES,
    "tvm.runtime": (
        *_DEVICES,
        *_MODULES,
        ("tecc.nd", "NDArray"),
        ("tecc.runtime.pool", "num_threads=thread_count"),
        ("collections.abc", "PackedFunc=Callable"),
        (".expressions", "const convert"),
        (".runtime", "DataType"),
    ),
    "tvm.target": (
        (".targets", "Target create=Target current_target generic_func cuda=cuda_target"),
        (".targets", "intel_graphics mali arm_cpu"),
        (".options", "build_config"),
        (".intrinsics", "register_intrin_rule"),
    ),
    "tvm.target.codegen": ((".runtime", "llvm_version_major"), (".building", "build_module=build")),
    "tvm.testing": (
        (".testing", "assert_allclose assert_prim_expr_equal check_numerical_grads"),
        (".testing", "device_enabled enabled_targets"),
        (
            ".marks",
            "parametrize_targets exclude_targets known_failing_targets parameter parameters",
        ),
        (
            ".marks",
            "fixture main uses_gpu slow skip_if_32bit requires_package requires_*=requires*",
        ),
        (".marks", "requires_llvm_minimum_version requires_cuda_compute_version"),
    ),
    "tvm.testing.plugin": ((".marks", "pytest_generate_tests dev"),),
    "tvm.contrib": (),
    "tvm.contrib.utils": ((".contrib", "tempdir TempDirectory=tempdir"), ("shutil", "which")),
    "tvm.contrib.cc": ((".contrib", "create_shared create_executable cross_compiler"),),
    "tvm.contrib.clang": ((".contrib", "find_clang create_llvm"),),
    "tvm.contrib.nvcc": ((".contrib", "have_*=has_cuda_feature"),),
    "tvm.contrib.cblas": ((".topi", "matmul=cblas_matmul batch_matmul=cblas_matmul"),),
    "tvm.contrib.dlpack": ((".expressions", "convert_func=unchanged to_pytorch_func=unchanged"),),
    "tvm.contrib.pickle_memoize": ((".contrib", "memoize"),),
    "tvm.autotvm": (
        (".autotvm.tasks", "template get_config"),
        (".autotvm.records", "apply_history_best ApplyHistoryBest=apply_history_best"),
        (".autotvm.records", "MeasureInput MeasureResult MeasureErrorNo"),
        (".autotvm.tuners", "measure_option LocalBuilder LocalRunner=LocalBuilder"),
        (".autotvm.space", "ConfigSpace ConfigEntity"),
    ),
    "tvm.autotvm.task": (
        (".autotvm.tasks", "create Task template get_config ApplyConfig"),
        (".autotvm.space", "ConfigSpace ConfigEntity FallbackConfigEntity InstantiationError"),
        (".autotvm.space", "SplitEntity ReorderEntity AnnotateEntity OtherOptionEntity"),
    ),
    "tvm.autotvm.tuner": (
        (".autotvm.tuners", "Tuner RandomTuner=Tuner GridSearchTuner GATuner=GuidedTuner"),
        (".autotvm.tuners", "XGBTuner=GuidedTuner"),
    ),
    "tvm.autotvm.callback": ((".autotvm.records", "log_to_file progress_bar"),),
    "tvm.autotvm.record": (
        (".autotvm.records", "encode decode load_from_file pick_best"),
        (".autotvm.records", "ApplyHistoryBest=apply_history_best MeasureInput MeasureResult"),
    ),
    "tvm.topi": (
        ("tecc.ops", "abs ceil cos erf exp floor log log2 log10 negative round rsqrt sigmoid sign"),
        ("tecc.ops", "sin sqrt tan tanh trunc isnan isinf isfinite clip where transpose"),
        ("tecc.ops", "concatenate stack squeeze split flip tile repeat broadcast_to"),
        ("tecc.ops", "logical_and logical_or logical_xor logical_not"),
        (".topi", "add subtract multiply divide floor_divide mod floor_mod maximum minimum power"),
        (".topi", "equal not_equal less less_equal greater greater_equal left_shift right_shift"),
        (".topi", "sum prod max min all any argmax argmin elemwise_sum identity full full_like"),
        (".topi", "cast expand_dims reshape take matmul tensordot get_const_tuple"),
    ),
    "tvm.topi.nn": _NETWORKS,
    "tvm.topi.utils": ((".topi", "get_const_tuple get_const_int traverse_inline"),),
    "tvm.topi.testing": _REFERENCES,
    "tvm.topi.generic": _SCHEDULERS,
    "tvm.topi.x86": ((".topi", "schedule_*=schedule_for_cpu conv2d_nchw"),),
    "tvm.topi.cuda": ((".topi", "schedule_*=schedule_for_gpu conv2d_nchw"),),
}

_OTHER_PLACES: Final = {
    r"topi(.*)": r"tvm.topi\1",
    r"(.*)\.util": r"\1.utils",
    r"tvm\.(schedule|tensor)": r"tvm.te.\1",
    r"tvm\.(expr|stmt|make|intrin|generic|tir\.(expr|stmt|op|generic|buffer|function))": "tvm.tir",
    r"tvm\.te\.(operation|tag|tensor_intrin|autodiff)": "tvm.te",
    r"tvm\.ir\.(base|expr|module|op)": "tvm.ir",
    r"tvm\.topi\.(math|broadcast|reduction|tensor)": "tvm.topi",
    r"tvm\.ir_builder": "tvm.tir.ir_builder",
    r"tvm\.tir\.ir_pass": "tvm.ir_pass",
    r"tvm\.ir\.transform": "tvm.transform",
    r"tvm\.(ndarray|runtime\.ndarray)": "tvm.nd",
    r"tvm\.runtime\.module": "tvm.module",
    r"tvm\.(driver\.)?build_module": "tvm.driver",
    r"tvm\.(ir|runtime)\.container": "tvm.container",
    r"tvm\.codegen": "tvm.target.codegen",
    r"tvm\.target\.target": "tvm.target",
    r"tvm\.testing\.utils": "tvm.testing",
    r"tvm\._ffi\.(base|registry|function)": "tvm._ffi",
    r"tvm\.autotvm\.measure(\.measure)?": "tvm.autotvm",
    r"tvm\.autotvm\.task\.(task|space)": "tvm.autotvm.task",
    r"tvm\.autotvm\.tuner\.callback": "tvm.autotvm.callback",
    r"tvm\.topi\.nn\.(utils|pooling|conv2d|dense|pad|softmax)": "tvm.topi.nn",
    r"tvm\.topi\.generic\.nn": "tvm.topi.generic",
}


def canonical(module: str) -> str:
    """Return the name that a module has in `MODULES`, if it is there under another."""
    for pattern, replacement in _OTHER_PLACES.items():
        if match := re.fullmatch(pattern, module):
            module = match.expand(replacement)
    return module
