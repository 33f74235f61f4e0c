# The thesis's second task: will this move be forced, now or in a later call?
defaults:
  - override /model@_global_.model: forced_later

name: forced_later
derive: lakeml.subsystems.sched.forced.derive
label: forced_later
foresees: true
live_where: outcome == 1 # the model runs only on refusals of hot tasks, so it moves tasks early and stops none
features: [
  cpu_idle, cpu_newly_idle, task_util_avg, sd_nr_balance_failed, sd_cache_nice_tries, delta_ns,
  src_rq_nr_running
]
independent_of: ["*/verbose"]
options: # its table 5.6
  thesis_features: [
    cpu_idle, cpu_newly_idle, task_util_avg, sd_nr_balance_failed, sd_cache_nice_tries, delta_ns,
    start_runtime_ns, task_nr_migrations, ts_ns, src_rq_nr_running
  ]
