# The thesis's first task: the kernel's answer, on every call.
defaults:
  - override /model@_global_.model: decision

name: decision
label: migration
features: [cpu_idle, task_util_avg, sd_nr_balance_failed, delta_ns]
independent_of: ["*/verbose", "*/busy_factor"] # these change how many calls there are, and not their outcomes
options: # its table 5.4
  thesis_features: [
    cpu_idle, pid, task_util_avg, sd_nr_balance_failed, task_vruntime_ns, delta_ns, task_nr_migrations
  ]
