always: [probe=file_reuse]
quick: [seeds=1, workload.seconds=10]
