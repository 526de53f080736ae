; Loops of two iterations, in which each iteration counts itself and then waits for the count to
; reach a goal. In parallel the goal includes both, so the loop ends only if two threads run it at
; once. The time therefore includes one exchange of a cache line that a real loop would not need.

%meeting = type { i64, i64 }  ; arrivals, goal

define internal i32 @task(ptr %meeting, i64 %start, i64 %stop) noinline {
entry:
  %goal_field = getelementptr %meeting, ptr %meeting, i64 0, i32 1
  br label %arrive
arrive:
  %i = phi i64 [%start, %entry], [%next, %leave]
  atomicrmw add ptr %meeting, i64 1 acq_rel
  %goal = load i64, ptr %goal_field
  br label %wait
wait:
  %arrivals = load atomic i64, ptr %meeting acquire, align 8
  %is_early = icmp slt i64 %arrivals, %goal
  br i1 %is_early, label %wait, label %leave
leave:
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %stop
  br i1 %more, label %arrive, label %exit
exit:
  ret i32 0
}

; Runs %loops loops through %runner, and returns the number of arrivals.
define internal i64 @repeat(ptr %runner, i64 %loops, i64 %awaited) {
entry:
  %meeting = alloca %meeting, align 128
  %goal_field = getelementptr %meeting, ptr %meeting, i64 0, i32 1
  store i64 0, ptr %meeting
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %before = mul i64 %i, 2
  %goal = add i64 %before, %awaited
  store i64 %goal, ptr %goal_field
  call i32 %runner(ptr @task, ptr %meeting, i64 0, i64 2)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %loops
  br i1 %more, label %loop, label %exit
exit:
  %arrivals = load i64, ptr %meeting
  ret i64 %arrivals
}

define internal i32 @serial_for(ptr %task, ptr %closure, i64 %start, i64 %stop) {
  %result = call i32 %task(ptr %closure, i64 %start, i64 %stop)
  ret i32 %result
}

define i64 @meet_in_parallel(ptr %parallel_for, i64 %loops) {
  %arrivals = call i64 @repeat(ptr %parallel_for, i64 %loops, i64 2)
  ret i64 %arrivals
}

define i64 @meet_serially(ptr %unused, i64 %loops) {
  %arrivals = call i64 @repeat(ptr @serial_for, i64 %loops, i64 1)
  ret i64 %arrivals
}
