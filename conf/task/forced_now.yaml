# The thesis's third task: does this call move a task although it is hot?
defaults:
  - override /model@_global_.model: forced_now

name: forced_now
derive: lakeml.subsystems.sched.forced.derive
label: forced_now
live_label: outcome == 4 # forced
features: [
  cpu_idle, cpu_newly_idle, task_util_avg, sd_nr_balance_failed, sd_cache_nice_tries, delta_ns
]
independent_of: ["*/verbose", "*/busy_factor"] # these change how many calls there are, and not their outcomes
options: # its table 5.7
  thesis_features: [
    cpu_idle, cpu_newly_idle, task_util_avg, sd_nr_balance_failed, sd_cache_nice_tries, delta_ns, dst_cpu
  ]
