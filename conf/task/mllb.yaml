# Imitate can_migrate_task from MLLB's 15 inputs.
defaults:
  - override /model@_global_.model: mllb

name: mllb
label: migration
where: judged
features:
  - src_non_pref_nr
  - delta_hot
  - cpu_idle
  - cpu_not_idle
  - cpu_newly_idle
  - same_node
  - prefer_src
  - prefer_dst
  - src_len
  - src_load
  - dst_load
  - dst_len
  - delta_faults
  - extra_fails
  - buddy_hot
# delta_hot compares with the current migration cost. The other settings only change the number of calls.
independent_of: [/sys/kernel/debug/sched/*]
