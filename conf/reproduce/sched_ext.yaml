quick: [seeds=1, sched_ext.seconds=3, sched_ext.record_seconds=6]
