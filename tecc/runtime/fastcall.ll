; Calls a compiled function from Python, as a METH_FASTCALL built-in.
;
; It turns plain NumPy arrays, tecc.nd arrays, ints and floats into cells without running any Python.
; Anything else goes to the general path in cpu.py, which accepts more and explains what is wrong.
; `self` is the tuple (table, general path, failure handler, ...).

%table = type { ptr, i64, i64, ptr, ptr, ptr, ptr, [0 x %param] }
; entry, parameter count, size of an object's header, then the types ndarray, NDArray, int, float
%param = type { i64, ptr, i64, i64, i64, i64, i64 }
; kind (0 array, 1 integer, 2 float32, 3 float64), dtype object, DLPack type code,
; log2 of the item size, required NumPy flags, lowest and highest integer
%ndarray = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }
; NumPy's fields after the header: data, rank, shape, strides, base, dtype, flags
%tensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64, [24 x i64], [24 x i64] }
; a DLTensor, then room for its strides and its shape: another thread may reshape the array

declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
@_Py_NoneStruct = external global i8
@code_and_address = private constant [3 x i8] c"iK\00"

define ptr @tecc_fastcall(ptr %self, ptr %args, i64 %count) {
entry:
  %details = alloca [32 x i64]
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %bytes)
  %count.at = getelementptr %table, ptr %table, i64 0, i32 1
  %expected = load i64, ptr %count.at
  %count_fits = icmp eq i64 %count, %expected
  br i1 %count_fits, label %reserve, label %general
reserve:
  %cells = alloca i64, i64 %count
  %tensors = alloca %tensor, i64 %count
  br label %next
next:
  %i = phi i64 [0, %reserve], [%following, %convert]
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %run, label %convert
convert:
  %arg.at = getelementptr ptr, ptr %args, i64 %i
  %arg = load ptr, ptr %arg.at
  %param = getelementptr %table, ptr %table, i64 0, i32 7, i64 %i
  %cell = getelementptr i64, ptr %cells, i64 %i
  %tensor = getelementptr %tensor, ptr %tensors, i64 %i
  %is_plain = call i1 @fill_cell(ptr %table, ptr %param, ptr %arg, ptr %cell, ptr %tensor)
  %following = add i64 %i, 1
  br i1 %is_plain, label %next, label %general
run:
  %function = load ptr, ptr %table
  %thread = call ptr @PyEval_SaveThread()
  %code = call i32 %function(ptr %cells, ptr %details)
  call void @PyEval_RestoreThread(ptr %thread)
  %succeeded = icmp eq i32 %code, 0
  br i1 %succeeded, label %return_none, label %failed
return_none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
failed:
  ; The handler returns a function that takes the arguments and raises.
  %handler = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %raiser = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %handler, ptr @code_and_address, i32 %code, ptr %details)
  %has_raised = icmp eq ptr %raiser, null
  br i1 %has_raised, label %return_error, label %raise
raise:
  call ptr @PyObject_Vectorcall(ptr %raiser, ptr %args, i64 %count, ptr null)
  call void @Py_DecRef(ptr %raiser)
  br label %return_error
return_error:
  ret ptr null
general:
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %result = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr null)
  ret ptr %result
}

; The type of an object is the last word of its header, and its own fields come after.
define internal ptr @type_of(ptr %object, i64 %header) {
  %fields = getelementptr i8, ptr %object, i64 %header
  %type.at = getelementptr ptr, ptr %fields, i64 -1
  %type = load ptr, ptr %type.at
  ret ptr %type
}

define internal i1 @fill_cell(ptr %table.at, ptr %param.at, ptr %arg, ptr %cell, ptr %tensor) {
entry:
  %overflow.at = alloca i32
  %table = load %table, ptr %table.at
  %param = load %param, ptr %param.at
  %header = extractvalue %table %table, 2
  %type = call ptr @type_of(ptr %arg, i64 %header)
  %kind = extractvalue %param %param, 0
  switch i64 %kind, label %decline [i64 0, label %array  i64 1, label %integer
                                    i64 2, label %float  i64 3, label %float]
array:
  %wrapper_type = extractvalue %table %table, 4
  %is_wrapped = icmp eq ptr %type, %wrapper_type
  br i1 %is_wrapped, label %unwrap, label %check_array
unwrap:
  %slot = getelementptr i8, ptr %arg, i64 %header
  %inner = load ptr, ptr %slot
  br label %check_array
check_array:
  %object = phi ptr [%arg, %array], [%inner, %unwrap]
  %object_type = call ptr @type_of(ptr %object, i64 %header)
  %array_type = extractvalue %table %table, 3
  %is_array = icmp eq ptr %object_type, %array_type
  br i1 %is_array, label %describe, label %decline
describe:
  store ptr %tensor, ptr %cell
  %fields = getelementptr i8, ptr %object, i64 %header
  %is_described = call i1 @fill_tensor(%param %param, ptr %fields, ptr %tensor)
  ret i1 %is_described
integer:
  %int_type = extractvalue %table %table, 5
  %is_int = icmp eq ptr %type, %int_type
  br i1 %is_int, label %read_integer, label %decline
read_integer:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %arg, ptr %overflow.at)
  store i64 %number, ptr %cell
  %overflow = load i32, ptr %overflow.at
  %lowest = extractvalue %param %param, 5
  %highest = extractvalue %param %param, 6
  %is_exact = icmp eq i32 %overflow, 0
  %is_above = icmp sge i64 %number, %lowest
  %is_below = icmp sle i64 %number, %highest
  %is_between = and i1 %is_above, %is_below
  %fits = and i1 %is_exact, %is_between
  ret i1 %fits
float:
  %float_type = extractvalue %table %table, 6
  %is_float = icmp eq ptr %type, %float_type
  br i1 %is_float, label %read_float, label %decline
read_float:
  %double = call double @PyFloat_AsDouble(ptr %arg)
  %double.bits = bitcast double %double to i64
  %single = fptrunc double %double to float
  %single.low = bitcast float %single to i32
  %single.bits = zext i32 %single.low to i64
  %is_single = icmp eq i64 %kind, 2
  %bits = select i1 %is_single, i64 %single.bits, i64 %double.bits
  store i64 %bits, ptr %cell
  ret i1 true
decline:
  ret i1 false
}

define internal i1 @fill_tensor(%param %param, ptr %fields, ptr %tensor) {
entry:
  %array = load %ndarray, ptr %fields
  %rank = extractvalue %ndarray %array, 1
  %dtype = extractvalue %ndarray %array, 5
  %flags = extractvalue %ndarray %array, 6
  %wanted_dtype = extractvalue %param %param, 1
  %required.wide = extractvalue %param %param, 4
  %required = trunc i64 %required.wide to i32
  %present = and i32 %flags, %required
  %has_flags = icmp eq i32 %present, %required
  %has_dtype = icmp eq ptr %dtype, %wanted_dtype
  %has_room = icmp ule i32 %rank, 24
  %matches = and i1 %has_flags, %has_dtype
  %is_plain = and i1 %matches, %has_room
  br i1 %is_plain, label %fill, label %decline
fill:
  %data = extractvalue %ndarray %array, 0
  %own_shape = extractvalue %ndarray %array, 2
  %shape = getelementptr %tensor, ptr %tensor, i64 0, i32 9
  %byte_strides = extractvalue %ndarray %array, 3
  %code.wide = extractvalue %param %param, 2
  %code = trunc i64 %code.wide to i32
  %shift = extractvalue %param %param, 3
  %strides = getelementptr %tensor, ptr %tensor, i64 0, i32 8
  %t.0 = insertvalue { ptr, i32, i32, i32, i32, ptr, ptr, i64 } zeroinitializer, ptr %data, 0
  %t.1 = insertvalue { ptr, i32, i32, i32, i32, ptr, ptr, i64 } %t.0, i32 1, 1
  %t.2 = insertvalue { ptr, i32, i32, i32, i32, ptr, ptr, i64 } %t.1, i32 %rank, 3
  %t.3 = insertvalue { ptr, i32, i32, i32, i32, ptr, ptr, i64 } %t.2, i32 %code, 4
  %t.4 = insertvalue { ptr, i32, i32, i32, i32, ptr, ptr, i64 } %t.3, ptr %shape, 5
  %t.5 = insertvalue { ptr, i32, i32, i32, i32, ptr, ptr, i64 } %t.4, ptr %strides, 6
  store { ptr, i32, i32, i32, i32, ptr, ptr, i64 } %t.5, ptr %tensor
  br label %next
next:
  %i = phi i32 [0, %fill], [%following, %copy]
  %is_done = icmp eq i32 %i, %rank
  br i1 %is_done, label %accept, label %copy
copy:
  %from = getelementptr i64, ptr %byte_strides, i32 %i
  %to = getelementptr i64, ptr %strides, i32 %i
  %bytes = load i64, ptr %from
  %elements = ashr i64 %bytes, %shift
  store i64 %elements, ptr %to
  %size.from = getelementptr i64, ptr %own_shape, i32 %i
  %size.to = getelementptr i64, ptr %shape, i32 %i
  %size = load i64, ptr %size.from
  store i64 %size, ptr %size.to
  %following = add i32 %i, 1
  br label %next
accept:
  ret i1 true
decline:
  ret i1 false
}
