# Will this task's next run be short?
name: run_burst
points:
  switch_in:
    tracepoint: sched:sched_switch
    filter: next.pid != 0 # not the idle task
    fields:
      pid: next.pid
      comm: next.comm
      priority: next.prio
      in_kernel: next.mm == 0
      cpu_was_idle: prev.pid == 0
  switch_out:
    tracepoint: sched:sched_switch
    filter: prev.pid != 0
    fields:
      pid: prev.pid
      blocked: prev_state != 0 and not preempt
history:
  _run_ns: pid.since(switch_in)
  run_ns: pid.recent(_run_ns, 3, when=switch_out)
  mean_run_ns: pid.average(_run_ns, when=switch_out)
  away_ns: pid.since(switch_out)
  was_blocked: pid.last(blocked)
  share_blocked: pid.average(blocked)
  runs_per_s: pid.rate(switch_in)
label: pid.time_until(switch_out) < 1ms
