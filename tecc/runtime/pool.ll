; The thread pool: one for each process, started by the first parallel loop.
;
; A loop is cut into chunks, and each thread's slot gets a run of them. A thread takes chunks from
; its own slot first, so that it meets the same data on every call, and then from the others. The
; caller is thread 0 and takes whatever nobody else has, so a loop never waits for a worker to wake.
;
; To take a chunk is to decrement a slot's count from above zero. The job cannot end before that
; chunk is reported done, so the job's fields are stable from then on, and are read only then.
;
; Idle threads of any pool spin for a while, so two pools whose loops alternate take the cores from
; each other. While @tecc_team_v1 is set, the threads of an OpenMP runtime stand in for the workers.

%team = type { ptr, ptr }                     ; its GOMP_parallel and its omp_get_thread_num
%job = type { ptr, ptr, i64, i64, i64, i64 }  ; task, closure, start, count, chunks, threads
%slot = type { i64, [15 x i64] }              ; chunks left, and padding to two cache lines

@tecc_threads_v1 = weak global i64 1, align 64
@tecc_started_v1 = weak global i64 1          ; the threads that exist, the caller included
@tecc_team_v1 = weak global ptr null
@tecc_busy_v1 = weak global i64 0, align 128
@tecc_job_v1 = weak global %job zeroinitializer, align 128
@tecc_done_v1 = weak global i64 0, align 128
@tecc_result_v1 = weak global i32 0, align 128
@tecc_sleepers_v1 = weak global i64 0, align 128
@tecc_mutex_v1 = weak global [16 x i64] zeroinitializer, align 128
@tecc_wake_v1 = weak global [16 x i64] zeroinitializer, align 128
@tecc_slots_v1 = weak global [256 x %slot] zeroinitializer, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Forgets all workers and sets the number of threads, from 1 to 256. For use before the first loop,
; and in the child of a fork.
define weak void @tecc_pool_reset_v1(i64 %threads) {
  store i64 %threads, ptr @tecc_threads_v1
  store i64 1, ptr @tecc_started_v1
  store ptr null, ptr @tecc_team_v1
  store i64 0, ptr @tecc_busy_v1
  store i64 0, ptr @tecc_sleepers_v1
  store i32 0, ptr @tecc_result_v1
  call void @llvm.memset.p0.i64(ptr @tecc_slots_v1, i8 0, i64 32768, i1 false)
  call i32 @pthread_mutex_init(ptr @tecc_mutex_v1, ptr null)
  call i32 @pthread_cond_init(ptr @tecc_wake_v1, ptr null)
  ret void
}

; Runs task(closure, a, b) on ranges that cover [start, stop). Returns 0, or a task's error code.
define weak i32 @tecc_parallel_for_v1(ptr %task, ptr %closure, i64 %start, i64 %stop) {
  %count = sub i64 %stop, %start
  %wanted = load i64, ptr @tecc_threads_v1
  %limit = call i64 @llvm.smin.i64(i64 %count, i64 %wanted)
  %is_shared = icmp sgt i64 %limit, 1
  br i1 %is_shared, label %acquire, label %alone
acquire:
  ; A nested loop, or one from a second application thread, finds the pool taken.
  %was_busy = atomicrmw xchg ptr @tecc_busy_v1, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %publish, label %alone
alone:
  %own_result = call i32 %task(ptr %closure, i64 %start, i64 %stop)
  ret i32 %own_result
publish:
  %most = mul i64 %limit, 16
  %chunks = call i64 @llvm.smin.i64(i64 %count, i64 %most)
  %job.0 = insertvalue %job poison, ptr %task, 0
  %job.1 = insertvalue %job %job.0, ptr %closure, 1
  %job.2 = insertvalue %job %job.1, i64 %start, 2
  %job.3 = insertvalue %job %job.2, i64 %count, 3
  %job.4 = insertvalue %job %job.3, i64 %chunks, 4
  %job.5 = insertvalue %job %job.4, i64 %limit, 5
  store %job %job.5, ptr @tecc_job_v1
  store atomic i64 0, ptr @tecc_done_v1 monotonic, align 8
  br label %deal
deal:
  %thread = phi i64 [0, %publish], [%next, %deal]
  %next = add i64 %thread, 1
  %from = call i64 @boundary(i64 %chunks, i64 %limit, i64 %thread)
  %to = call i64 @boundary(i64 %chunks, i64 %limit, i64 %next)
  %share = sub i64 %to, %from
  %slot = getelementptr %slot, ptr @tecc_slots_v1, i64 %thread
  store atomic i64 %share, ptr %slot release, align 8
  %more = icmp slt i64 %next, %limit
  br i1 %more, label %deal, label %choose
choose:
  %team = load atomic ptr, ptr @tecc_team_v1 monotonic, align 8
  %has_team = icmp ne ptr %team, null
  br i1 %has_team, label %delegate, label %notify
delegate:
  %functions = load %team, ptr %team
  %parallel = extractvalue %team %functions, 0
  %thread_number = extractvalue %team %functions, 1
  ; 0 asks for the usual number of threads. With fewer, libgomp would end the spare ones.
  call void %parallel(ptr @member, ptr %thread_number, i32 0, i32 0)
  br label %help
notify:
  call void @start_workers(i64 %limit)
  ; Either a worker that is going to sleep sees its slot filled, or we see it counted.
  fence seq_cst
  %sleepers = load atomic i64, ptr @tecc_sleepers_v1 monotonic, align 8
  %any_asleep = icmp ne i64 %sleepers, 0
  br i1 %any_asleep, label %wake, label %help
wake:
  call i32 @pthread_mutex_lock(ptr @tecc_mutex_v1)
  call i32 @pthread_cond_broadcast(ptr @tecc_wake_v1)
  call i32 @pthread_mutex_unlock(ptr @tecc_mutex_v1)
  br label %help
help:
  %mine = call i64 @take_chunks(i64 0)
  %theirs = sub i64 %chunks, %mine
  br label %join
join:
  %spins = phi i64 [0, %help], [%spun, %wait]
  %done = load atomic i64, ptr @tecc_done_v1 acquire, align 8
  %is_over = icmp eq i64 %done, %theirs
  br i1 %is_over, label %release, label %wait
wait:
  %spun = call i64 @spin(i64 %spins)
  br label %join
release:
  %result = load atomic i32, ptr @tecc_result_v1 monotonic, align 4
  store atomic i32 0, ptr @tecc_result_v1 monotonic, align 4
  store atomic i64 0, ptr @tecc_busy_v1 release, align 8
  ret i32 %result
}

; Where part number %part begins, when %total things are cut into %parts nearly equal runs.
define internal i64 @boundary(i64 %total, i64 %parts, i64 %part) {
  %size = udiv i64 %total, %parts
  %spare = urem i64 %total, %parts
  %even = mul i64 %size, %part
  %extra = call i64 @llvm.umin.i64(i64 %part, i64 %spare)
  %place = add i64 %even, %extra
  ret i64 %place
}

; Runs chunks until no slot has any, and returns how many it ran.
define internal i64 @take_chunks(i64 %self) noinline {
entry:
  %threads = load i64, ptr @tecc_threads_v1
  br label %look
look:
  %step = phi i64 [0, %entry], [%step, %ran], [%next, %advance]
  %taken = phi i64 [0, %entry], [%one_more, %ran], [%taken, %advance]
  %ahead = add i64 %self, %step
  %wraps = icmp uge i64 %ahead, %threads
  %behind = sub i64 %ahead, %threads
  %owner = select i1 %wraps, i64 %behind, i64 %ahead
  %slot = getelementptr %slot, ptr @tecc_slots_v1, i64 %owner
  %seen = load atomic i64, ptr %slot monotonic, align 8
  %has_some = icmp sgt i64 %seen, 0
  br i1 %has_some, label %take, label %advance
take:
  %left = atomicrmw sub ptr %slot, i64 1 acquire
  %got_one = icmp sgt i64 %left, 0
  br i1 %got_one, label %ran, label %advance
ran:
  call void @run_chunk(i64 %owner, i64 %left)
  %one_more = add i64 %taken, 1
  br label %look
advance:
  %next = add i64 %step, 1
  %is_last = icmp eq i64 %next, %threads
  br i1 %is_last, label %exit, label %look
exit:
  ret i64 %taken
}

define internal void @run_chunk(i64 %owner, i64 %left) {
  %job = load %job, ptr @tecc_job_v1
  %task = extractvalue %job %job, 0
  %closure = extractvalue %job %job, 1
  %start = extractvalue %job %job, 2
  %count = extractvalue %job %job, 3
  %chunks = extractvalue %job %job, 4
  %threads = extractvalue %job %job, 5
  %neighbour = add i64 %owner, 1
  %run_end = call i64 @boundary(i64 %chunks, i64 %threads, i64 %neighbour)
  %chunk = sub i64 %run_end, %left
  %following = add i64 %chunk, 1
  %from = call i64 @boundary(i64 %count, i64 %chunks, i64 %chunk)
  %to = call i64 @boundary(i64 %count, i64 %chunks, i64 %following)
  %first = add i64 %start, %from
  %stop = add i64 %start, %to
  %result = call i32 %task(ptr %closure, i64 %first, i64 %stop)
  %failed = icmp ne i32 %result, 0
  br i1 %failed, label %report, label %exit
report:
  store atomic i32 %result, ptr @tecc_result_v1 monotonic, align 4
  br label %exit
exit:
  ret void
}

; Waits a moment. Now and then it offers the core to others, in case there are too few cores.
define internal i64 @spin(i64 %spins) {
  %spun = add i64 %spins, 1
  %phase = and i64 %spun, 1023
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret i64 %spun
pause:
  call void @tecc_pause()
  ret i64 %spun
}

define internal ptr @worker(ptr %argument) {
entry:
  %self = ptrtoint ptr %argument to i64
  %slot = getelementptr %slot, ptr @tecc_slots_v1, i64 %self
  br label %poll
poll:
  %spins = phi i64 [0, %entry], [0, %report], [%spun, %idle], [0, %woken]
  %left = load atomic i64, ptr %slot monotonic, align 8
  %has_work = icmp sgt i64 %left, 0
  br i1 %has_work, label %report, label %idle
report:
  %taken = call i64 @take_chunks(i64 %self)
  atomicrmw add ptr @tecc_done_v1, i64 %taken release
  br label %poll
idle:
  %spun = call i64 @spin(i64 %spins)
  %is_patient = icmp ult i64 %spun, 16384
  br i1 %is_patient, label %poll, label %retire
retire:
  call i32 @pthread_mutex_lock(ptr @tecc_mutex_v1)
  atomicrmw add ptr @tecc_sleepers_v1, i64 1 seq_cst
  %late = load atomic i64, ptr %slot seq_cst, align 8
  %came_late = icmp sgt i64 %late, 0
  br i1 %came_late, label %woken, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @tecc_wake_v1, ptr @tecc_mutex_v1)
  br label %woken
woken:
  atomicrmw sub ptr @tecc_sleepers_v1, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @tecc_mutex_v1)
  br label %poll
}

; What each thread of an OpenMP team runs, the caller included.
define internal void @member(ptr %thread_number) {
  %number = call i32 %thread_number()
  %self = zext i32 %number to i64
  %threads = load i64, ptr @tecc_threads_v1
  %has_slot = icmp ult i64 %self, %threads
  br i1 %has_slot, label %report, label %exit
report:
  %taken = call i64 @take_chunks(i64 %self)
  atomicrmw add ptr @tecc_done_v1, i64 %taken release
  br label %exit
exit:
  ret void
}

; If a thread cannot be created, the others take its chunks.
define internal void @start_workers(i64 %threads) {
entry:
  %handle = alloca i64
  br label %check
check:
  %started = load i64, ptr @tecc_started_v1
  %needs_more = icmp slt i64 %started, %threads
  br i1 %needs_more, label %create, label %exit
create:
  %next = add i64 %started, 1
  store i64 %next, ptr @tecc_started_v1
  %argument = inttoptr i64 %started to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %argument)
  %is_running = icmp eq i32 %error, 0
  br i1 %is_running, label %detach, label %check
detach:
  %id = load i64, ptr %handle
  call i32 @pthread_detach(i64 %id)
  br label %check
exit:
  ret void
}
