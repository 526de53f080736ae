; Sets the thread pool up where there is no Python. `runtime/pool.py` does the same for the JIT.

@tecc_pool_once_v1 = weak global i32 0
@tecc_pool_size_v1 = weak global i64 0
@text.variable = private constant [17 x i8] c"TECC_NUM_THREADS\00"
@text.spaces = private constant [5 x i8] c" \09\0A\0D\00"
@text.digits = private constant [11 x i8] c"0123456789\00"

declare ptr @getenv(ptr)
declare i64 @strspn(ptr, ptr)
declare i64 @strtol(ptr, ptr, i32)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare void @tecc_pool_reset_v1(i64)

; Returns null, or the value of TECC_NUM_THREADS if that is not a number from 1 to 256.
define internal ptr @face.start_pool() {
entry:
  %cpus = alloca [1024 x i8], align 8
  %setting = call ptr @getenv(ptr @text.variable)
  %is_set = icmp ne ptr %setting, null
  br i1 %is_set, label %trim, label %count_cpus
trim:
  %number.at = call ptr @face.skip(ptr %setting, ptr @text.spaces)
  %first = load i8, ptr %number.at
  %is_blank = icmp eq i8 %first, 0
  br i1 %is_blank, label %count_cpus, label %parse
parse:
  %number = call i64 @strtol(ptr %number.at, ptr null, i32 10)
  %after = call ptr @face.skip(ptr %number.at, ptr @text.digits)
  %rest = call ptr @face.skip(ptr %after, ptr @text.spaces)
  %extra = load i8, ptr %rest
  %is_number = icmp eq i8 %extra, 0
  %workers = sub i64 %number, 1
  %is_in_range = icmp ult i64 %workers, 256
  %is_valid = and i1 %is_number, %is_in_range
  br i1 %is_valid, label %start, label %refuse
refuse:
  ret ptr %setting
count_cpus:
  call void @llvm.memset.p0.i64(ptr %cpus, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %cpus)
  %allowed = call i32 @__sched_cpucount(i64 1024, ptr %cpus)
  %some = call i32 @llvm.smax.i32(i32 %allowed, i32 1)
  %limited = call i32 @llvm.smin.i32(i32 %some, i32 256)
  %default = zext i32 %limited to i64
  br label %start
start:
  %threads = phi i64 [%number, %parse], [%default, %count_cpus]
  ; Where several exports share the pool, the first one decides.
  cmpxchg ptr @tecc_pool_size_v1, i64 0, i64 %threads seq_cst seq_cst
  call i32 @pthread_once(ptr @tecc_pool_once_v1, ptr @face.start_once)
  ret ptr null
}

define internal ptr @face.skip(ptr %text, ptr %characters) {
  %length = call i64 @strspn(ptr %text, ptr %characters)
  %rest = getelementptr i8, ptr %text, i64 %length
  ret ptr %rest
}

; A child has none of the workers, and its locks may be held by threads that it lacks too.
define internal void @face.start_once() {
  call void @face.reset_pool()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @face.reset_pool)
  ret void
}

define internal void @face.reset_pool() {
  %threads = load atomic i64, ptr @tecc_pool_size_v1 seq_cst, align 8
  call void @tecc_pool_reset_v1(i64 %threads)
  ret void
}
