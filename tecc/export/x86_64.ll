; Collects the words that `runtime/features.py` numbers. Word 0 is XCR0: the registers that the
; system saves. An instruction that uses any others is illegal, although the CPU lists it.

define internal void @face.ask_cpu(ptr %words) {
entry:
  call void @llvm.memset.p0.i64(ptr %words, i8 0, i64 64, i1 false)
  call void @face.ask(ptr %words, i64 1, i32 1, i32 0, i32 2)
  call void @face.ask(ptr %words, i64 2, i32 7, i32 0, i32 1)
  call void @face.ask(ptr %words, i64 3, i32 7, i32 0, i32 2)
  call void @face.ask(ptr %words, i64 4, i32 7, i32 0, i32 3)
  call void @face.ask(ptr %words, i64 5, i32 7, i32 1, i32 0)
  call void @face.ask(ptr %words, i64 6, i32 7, i32 1, i32 3)
  call void @face.ask(ptr %words, i64 7, i32 u0x24, i32 0, i32 1)
  call void @face.ask(ptr %words, i64 8, i32 u0x80000001, i32 0, i32 2)
  %basics.at = getelementptr i32, ptr %words, i64 1
  %basics = load i32, ptr %basics.at
  %osxsave = and i32 %basics, u0x08000000
  %can_ask = icmp ne i32 %osxsave, 0
  br i1 %can_ask, label %state, label %exit
state:
  %halves = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %low = extractvalue { i32, i32 } %halves, 0
  store i32 %low, ptr %words
  br label %exit
exit:
  ret void
}

; Stores one register (EAX, EBX, ECX or EDX) of a leaf, or 0 if the CPU has no such leaf.
define internal void @face.ask(ptr %words, i64 %word, i32 %leaf, i32 %subleaf, i32 %register)
    noinline {
  %first = and i32 %leaf, u0x80000000
  %last = call i32 @face.cpuid(i32 %first, i32 0, i32 0)
  %answer = call i32 @face.cpuid(i32 %leaf, i32 %subleaf, i32 %register)
  %exists = icmp ule i32 %leaf, %last
  %value = select i1 %exists, i32 %answer, i32 0
  %word.at = getelementptr i32, ptr %words, i64 %word
  store i32 %value, ptr %word.at
  ret void
}

define internal i32 @face.cpuid(i32 %leaf, i32 %subleaf, i32 %register) {
  %registers = alloca { i32, i32, i32, i32 }
  %all = call { i32, i32, i32, i32 } asm "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 %subleaf)
  store { i32, i32, i32, i32 } %all, ptr %registers
  %one.at = getelementptr i32, ptr %registers, i32 %register
  %one = load i32, ptr %one.at
  ret i32 %one
}
