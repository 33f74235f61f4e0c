# A shell command of your own, run once: workload=command workload.command='make -j8'
name: command
