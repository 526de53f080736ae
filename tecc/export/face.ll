; What lies between a C caller and a compiled entry. `face.py` adds the tables, and for each
; function a wrapper that fills the cells and calls @face.call.
;
; Private names hold a dot, so that they cannot clash with a user's. Public ones are weak, so that
; all exports in one program share them.

%function = type { ptr, i64, ptr, ptr }  ; "function 'f': ", parameter count, titles, bodies
                                         ; A scalar has no title. Each variant has one body.
%body = type { ptr, ptr }                ; entry, failures
%failure = type { ptr, i64 }             ; message, the argument to describe or -1
%need = type { ptr, i32, i32, i32 }      ; feature, word, bit mask, mask for word 0
%name = type { ptr, i32 }                ; text, code
                                         ; A list of needs or names ends in one without text.
%tensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 }
; DLTensor: data, device, device id, rank, dtype, shape, strides, byte offset

@tecc_error_v1 = weak thread_local global [2048 x i8] zeroinitializer
@face.chosen = internal global i64 -1

declare i32 @snprintf(ptr, i64, ptr, ...)
declare i64 @strlen(ptr)

define weak ptr @tecc_last_error() {
  %text = call ptr @llvm.threadlocal.address.p0(ptr @tecc_error_v1)
  ret ptr %text
}

define weak ptr @tecc_error_buffer_v1() {
  %text = call ptr @llvm.threadlocal.address.p0(ptr @tecc_error_v1)
  ret ptr %text
}

define internal i32 @face.call(ptr %function.at, ptr %cells) {
entry:
  %details = alloca [33 x i64]
  %function = load %function, ptr %function.at
  %prefix = extractvalue %function %function, 0
  %count = extractvalue %function %function, 1
  %titles = extractvalue %function %function, 2
  %bodies = extractvalue %function %function, 3
  %known = load atomic i64, ptr @face.chosen acquire, align 8
  %is_known = icmp sge i64 %known, 0
  br i1 %is_known, label %ready, label %first
first:
  %found = call i64 @face.prepare(ptr %prefix)
  %is_found = icmp sge i64 %found, 0
  br i1 %is_found, label %ready, label %refuse
ready:
  %variant = phi i64 [%known, %entry], [%found, %first]
  br label %argument
argument:
  %i = phi i64 [0, %ready], [%following, %advance]
  %title.at = getelementptr ptr, ptr %titles, i64 %i
  %title = load ptr, ptr %title.at
  %is_scalar = icmp eq ptr %title, null
  br i1 %is_scalar, label %advance, label %array
array:
  %cell = getelementptr i64, ptr %cells, i64 %i
  %given = load ptr, ptr %cell
  %flaw = call ptr @face.flaw(ptr %given)
  %is_sound = icmp eq ptr %flaw, null
  br i1 %is_sound, label %sound, label %flawed
flawed:
  call void @face.begin(ptr %prefix)
  call void @face.say(ptr %flaw, ptr %title)
  br label %refuse
sound:
  %tensor = load %tensor, ptr %given
  %own_strides = extractvalue %tensor %tensor, 6
  %has_strides = icmp ne ptr %own_strides, null
  br i1 %has_strides, label %advance, label %complete
complete:
  %rank = extractvalue %tensor %tensor, 3
  %shape = extractvalue %tensor %tensor, 5
  %copy = alloca %tensor
  %strides = alloca i64, i32 %rank
  call void @face.dense_strides(ptr %strides, ptr %shape, i32 %rank)
  %completed = insertvalue %tensor %tensor, ptr %strides, 6
  store %tensor %completed, ptr %copy
  store ptr %copy, ptr %cell
  br label %advance
advance:
  %following = add i64 %i, 1
  %has_more = icmp ult i64 %following, %count
  br i1 %has_more, label %argument, label %run
run:
  %body.at = getelementptr %body, ptr %bodies, i64 %variant
  %body = load %body, ptr %body.at
  %compiled = extractvalue %body %body, 0
  %code = call i32 %compiled(ptr %cells, ptr %details)
  %succeeded = icmp eq i32 %code, 0
  br i1 %succeeded, label %done, label %failed
done:
  ret i32 0
failed:
  %failures = extractvalue %body %body, 1
  call void @face.explain(ptr %prefix, ptr %failures, i32 %code, ptr %details, ptr %cells)
  br label %refuse
refuse:
  ret i32 -1
}

; ---- Arguments. Python cannot make a tensor with one of these flaws, so the entry trusts it.

; Returns the message for what is wrong with a DLTensor, or null.
define internal ptr @face.flaw(ptr %given) {
entry:
  %is_null = icmp eq ptr %given, null
  br i1 %is_null, label %exit, label %read
read:
  %tensor = load %tensor, ptr %given
  %data = extractvalue %tensor %tensor, 0
  %rank = extractvalue %tensor %tensor, 3
  %shape = extractvalue %tensor %tensor, 5
  %has_rank = icmp ule i32 %rank, 64
  br i1 %has_rank, label %next, label %exit
next:
  %i = phi i32 [0, %read], [%following, %size]
  %is_empty = phi i1 [false, %read], [%now_empty, %size]
  %is_done = icmp eq i32 %i, %rank
  br i1 %is_done, label %contents, label %dimension
dimension:
  %has_shape = icmp ne ptr %shape, null
  br i1 %has_shape, label %size, label %exit
size:
  %extent.at = getelementptr i64, ptr %shape, i32 %i
  %extent = load i64, ptr %extent.at
  %is_zero = icmp eq i64 %extent, 0
  %now_empty = or i1 %is_empty, %is_zero
  %following = add i32 %i, 1
  %is_natural = icmp sge i64 %extent, 0
  br i1 %is_natural, label %next, label %exit
contents:
  %has_data = icmp ne ptr %data, null
  %is_sound = or i1 %has_data, %is_empty
  %verdict = select i1 %is_sound, ptr null, ptr @text.no_data
  br label %exit
exit:
  %flaw = phi ptr [@text.no_tensor, %entry], [@text.bad_rank, %read], [@text.no_shape, %dimension],
                  [@text.bad_size, %size], [%verdict, %contents]
  ret ptr %flaw
}

define internal void @face.dense_strides(ptr %strides, ptr %shape, i32 %rank) {
entry:
  br label %next
next:
  %left = phi i32 [%rank, %entry], [%i, %fill]
  %stride = phi i64 [1, %entry], [%wider, %fill]
  %is_done = icmp eq i32 %left, 0
  br i1 %is_done, label %exit, label %fill
fill:
  %i = sub i32 %left, 1
  %stride.at = getelementptr i64, ptr %strides, i32 %i
  store i64 %stride, ptr %stride.at
  %size.at = getelementptr i64, ptr %shape, i32 %i
  %size = load i64, ptr %size.at
  %wider = mul i64 %stride, %size
  br label %next
exit:
  ret void
}

; ---- The first call.

; Picks the first variant that this CPU can run, and starts the pool. Returns -1 if it cannot.
define internal i64 @face.prepare(ptr %prefix) cold noinline {
entry:
  %words = alloca [16 x i32]
  call void @face.ask_cpu(ptr %words)
  br label %try
try:
  %variant = phi i64 [0, %entry], [%following, %pass]
  %needs.at = getelementptr ptr, ptr @face.variants, i64 %variant
  %needs = load ptr, ptr %needs.at
  %missing = call i64 @face.missing(ptr %needs, ptr %words, i1 false)
  %can_run = icmp eq i64 %missing, 0
  br i1 %can_run, label %start, label %pass
pass:
  %following = add i64 %variant, 1
  %count = load i64, ptr @face.variant_count
  %has_more = icmp ult i64 %following, %count
  br i1 %has_more, label %try, label %refuse
refuse:
  call void @face.begin(ptr %prefix)
  call void @face.say(ptr @text.before_features, ptr null)
  call i64 @face.missing(ptr %needs, ptr %words, i1 true)
  call void @face.say(ptr @text.after_features, ptr null)
  ret i64 -1
start:
  %bad_setting = call ptr @face.start_pool()
  %has_started = icmp eq ptr %bad_setting, null
  br i1 %has_started, label %remember, label %misconfigured
misconfigured:
  call void @face.begin(ptr %prefix)
  call void @face.say(ptr @text.bad_threads, ptr %bad_setting)
  ret i64 -1
remember:
  store atomic i64 %variant, ptr @face.chosen release, align 8
  ret i64 %variant
}

; Counts the features that the CPU lacks, and adds their names to the message if asked.
define internal i64 @face.missing(ptr %needs, ptr %words, i1 %aloud) {
entry:
  %state = load i32, ptr %words
  br label %next
next:
  %need.at = phi ptr [%needs, %entry], [%following, %test], [%following, %lack], [%following, %tell]
  %count = phi i64 [0, %entry], [%count, %test], [%one_more, %lack], [%one_more, %tell]
  %following = getelementptr %need, ptr %need.at, i64 1
  %one_more = add i64 %count, 1
  %need = load %need, ptr %need.at
  %feature = extractvalue %need %need, 0
  %is_done = icmp eq ptr %feature, null
  br i1 %is_done, label %exit, label %test
test:
  %number = extractvalue %need %need, 1
  %bit = extractvalue %need %need, 2
  %wanted_state = extractvalue %need %need, 3
  %word.at = getelementptr i32, ptr %words, i32 %number
  %word = load i32, ptr %word.at
  %present = and i32 %word, %bit
  %present_state = and i32 %state, %wanted_state
  %has_bit = icmp ne i32 %present, 0
  %has_state = icmp eq i32 %present_state, %wanted_state
  %has_feature = and i1 %has_bit, %has_state
  br i1 %has_feature, label %next, label %lack
lack:
  br i1 %aloud, label %tell, label %next
tell:
  %is_first = icmp eq i64 %count, 0
  %format = select i1 %is_first, ptr @text.string, ptr @text.next_string
  call void @face.say(ptr %format, ptr %feature)
  br label %next
exit:
  ret i64 %count
}

; ---- Messages.

define internal void @face.begin(ptr %prefix) cold noinline {
  %text = call ptr @tecc_error_buffer_v1()
  store i8 0, ptr %text
  call void @face.say(ptr @text.string, ptr %prefix)
  ret void
}

; Adds to the message as printf would, with one string or none.
define internal void @face.say(ptr %format, ptr %string) {
  %address = ptrtoint ptr %string to i64
  call void @face.print(ptr %format, i64 %address)
  ret void
}

define internal void @face.print(ptr %format, i64 %value) cold noinline {
  %text = call ptr @tecc_error_buffer_v1()
  %length = call i64 @strlen(ptr %text)
  %end = getelementptr i8, ptr %text, i64 %length
  %room = sub i64 2048, %length
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %end, i64 %room, ptr %format, i64 %value)
  ret void
}

; A failure's message is a run of formats, each for one detail, that ends in an empty one.
define internal void @face.explain(ptr %prefix, ptr %failures, i32 %code, ptr %details, ptr %cells)
    cold noinline {
entry:
  %reason = alloca [2048 x i8]
  switch i32 %code, label %look_up [i32 -1, label %out_of_memory  i32 -2, label %explained]
out_of_memory:
  call void @face.begin(ptr %prefix)
  call void @face.say(ptr @text.out_of_memory, ptr null)
  ret void
explained:
  %text = call ptr @tecc_error_buffer_v1()
  call void @llvm.memcpy.p0.p0.i64(ptr %reason, ptr %text, i64 2048, i1 false)
  call void @face.begin(ptr %prefix)
  call void @face.say(ptr @text.string, ptr %reason)
  ret void
look_up:
  %number = sub i32 %code, 1
  %failure.at = getelementptr %failure, ptr %failures, i32 %number
  %failure = load %failure, ptr %failure.at
  %message = extractvalue %failure %failure, 0
  %culprit = extractvalue %failure %failure, 1
  call void @face.begin(ptr @text.nothing)
  br label %next
next:
  %format = phi ptr [%message, %look_up], [%following, %piece]
  %detail.at = phi ptr [%details, %look_up], [%next_detail, %piece]
  %length = call i64 @strlen(ptr %format)
  %is_done = icmp eq i64 %length, 0
  br i1 %is_done, label %blame, label %piece
piece:
  %detail = load i64, ptr %detail.at
  call void @face.print(ptr %format, i64 %detail)
  %size = add i64 %length, 1
  %following = getelementptr i8, ptr %format, i64 %size
  %next_detail = getelementptr i64, ptr %detail.at, i64 1
  br label %next
blame:
  %has_culprit = icmp sge i64 %culprit, 0
  br i1 %has_culprit, label %describe, label %exit
describe:
  %cell = getelementptr i64, ptr %cells, i64 %culprit
  %given = load ptr, ptr %cell
  call void @face.describe(ptr %given)
  br label %exit
exit:
  ret void
}

define internal void @face.describe(ptr %given) {
  %tensor = load %tensor, ptr %given
  %device = extractvalue %tensor %tensor, 1
  %id = extractvalue %tensor %tensor, 2
  %rank = extractvalue %tensor %tensor, 3
  %dtype = extractvalue %tensor %tensor, 4
  %shape = extractvalue %tensor %tensor, 5
  %strides = extractvalue %tensor %tensor, 6
  call void @face.say(ptr @text.got, ptr null)
  call void @face.say_name(ptr @face.dtypes, i32 %dtype, ptr @text.other_dtype)
  call void @face.say_tuple(ptr @text.shape, ptr %shape, i32 %rank)
  call void @face.say_tuple(ptr @text.strides, ptr %strides, i32 %rank)
  call void @face.say(ptr @text.on, ptr null)
  call void @face.say_name(ptr @face.devices, i32 %device, ptr @text.other_device)
  %id.wide = sext i32 %id to i64
  call void @face.print(ptr @text.device_id, i64 %id.wide)
  ret void
}

define internal void @face.say_name(ptr %names, i32 %code, ptr %otherwise) noinline {
entry:
  br label %next
next:
  %name.at = phi ptr [%names, %entry], [%following, %compare]
  %name = load %name, ptr %name.at
  %text = extractvalue %name %name, 0
  %is_done = icmp eq ptr %text, null
  br i1 %is_done, label %exit, label %compare
compare:
  %its_code = extractvalue %name %name, 1
  %following = getelementptr %name, ptr %name.at, i64 1
  %matches = icmp eq i32 %its_code, %code
  br i1 %matches, label %exit, label %next
exit:
  %format = phi ptr [%otherwise, %next], [%text, %compare]
  %code.wide = sext i32 %code to i64
  call void @face.print(ptr %format, i64 %code.wide)
  ret void
}

; Writes numbers as Python writes a tuple.
define internal void @face.say_tuple(ptr %opening, ptr %numbers, i32 %count) noinline {
entry:
  call void @face.say(ptr %opening, ptr null)
  br label %next
next:
  %i = phi i32 [0, %entry], [%following, %item]
  %format = phi ptr [@text.number, %entry], [@text.next_number, %item]
  %is_done = icmp eq i32 %i, %count
  br i1 %is_done, label %exit, label %item
item:
  %number.at = getelementptr i64, ptr %numbers, i32 %i
  %number = load i64, ptr %number.at
  call void @face.print(ptr %format, i64 %number)
  %following = add i32 %i, 1
  br label %next
exit:
  %is_single = icmp eq i32 %count, 1
  %closing = select i1 %is_single, ptr @text.close_single, ptr @text.close
  call void @face.say(ptr %closing, ptr null)
  ret void
}
