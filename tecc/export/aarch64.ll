; Collects the words that `runtime/features.py` numbers: Linux's AT_HWCAP and AT_HWCAP2.

declare i64 @getauxval(i64)

define internal void @face.ask_cpu(ptr %words) {
  %first = call i64 @getauxval(i64 16)
  %second = call i64 @getauxval(i64 26)
  %first.low = trunc i64 %first to i32
  %second.low = trunc i64 %second to i32
  %words.1 = insertvalue [3 x i32] zeroinitializer, i32 %first.low, 1
  %words.2 = insertvalue [3 x i32] %words.1, i32 %second.low, 2
  store [3 x i32] %words.2, ptr %words
  ret void
}
