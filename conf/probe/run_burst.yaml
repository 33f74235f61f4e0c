# Will this task's next run be short?
name: run_burst
points:
  switch_in: # The model predicts at the first point: when a task gets the CPU.
    tracepoint: sched:sched_switch
    filter: next.pid != 0 # Not the idle task.
    fields:
      pid: next.pid
      comm: next.comm
      priority: next.prio
      in_kernel: next.mm == 0 # A kernel thread.
      cpu_was_idle: prev.pid == 0
  switch_out:
    tracepoint: sched:sched_switch
    filter: prev.pid != 0
    fields:
      pid: prev.pid
      blocked: prev_state != 0 and not preempt # It waits for something, and was not preempted.
      uninterruptible: prev_state & 2 != 0 # TASK_UNINTERRUPTIBLE, as in a wait for I/O.
history:
  _run_ns: pid.since(switch_in) # At switch_out, the length of the run. Names with _ are no features.
  run_ns: pid.recent(_run_ns, 4, when=switch_out) # The task's last four runs.
  mean_run_ns: pid.average(_run_ns, when=switch_out)
  mean_log_run: pid.average(log2(_run_ns), weight=0.1, when=switch_out) # One long run barely moves this.
  away_ns: pid.since(switch_out)
  earlier_away_ns: pid.last(away_ns, when=switch_in)
  was_blocked: pid.last(blocked)
  was_uninterruptible: pid.last(uninterruptible)
  share_blocked: pid.average(blocked)
  runs_per_s: pid.rate(switch_in)
label: pid.time_until(switch_out) < 100us # 1 if the task leaves the CPU within 100 µs.
