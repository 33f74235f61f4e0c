quick: [seeds=1, sched_ext.seconds=3, sched_ext.record_seconds=6]
scoreboard:
  - decision: Which task runs next, under sched_ext
    metric: p99_latency
