# The load balancer's calls of can_migrate_task.
name: sched
function: can_migrate_task
label: migration
scored: judged
settings:
  /proc/sys/kernel/sched_schedstats: "1" # only its counters tell the refusals apart

fields:
  # The thesis's table 5.3, less what MLLB shares with it.
  ts_ns: now()
  pid: p.pid
  task_load_avg: p.se.avg.load_avg
  task_util_avg: p.se.avg.util_avg
  task_vruntime_ns: p.se.vruntime
  task_nr_migrations: p.se.nr_migrations
  start_runtime_ns: p.se.exec_start
  delta_ns: env.src_rq.clock_task - start_runtime_ns
  src_rq_load: env.src_rq.cfs.load.weight
  src_rq_load_avg: env.src_rq.cfs.avg.load_avg
  src_rq_util_avg: env.src_rq.cfs.avg.util_avg
  src_rq_nr_running: env.src_rq.nr_running
  dst_rq_load: env.dst_rq.cfs.load.weight
  dst_rq_load_avg: env.dst_rq.cfs.avg.load_avg
  dst_rq_util_avg: env.dst_rq.cfs.avg.util_avg
  dst_rq_nr_running: env.dst_rq.nr_running
  imbalance: env.imbalance
  sd_cache_nice_tries: env.sd.cache_nice_tries
  sd_nr_balance_failed: env.sd.nr_balance_failed

  # The other raw values behind MLLB's inputs. A task has two fault counts a node.
  src_cpu: env.src_cpu
  dst_cpu: env.dst_cpu
  src_node: first(per_cpu("numa_node", "s32", src_cpu), 0)
  dst_node: first(per_cpu("numa_node", "s32", dst_cpu), 0)
  preferred_node: first(p.numa_preferred_nid, -1)
  src_rq_nr_preferred_running: first(env.src_rq.nr_preferred_running, 0)
  migration_cost_ns: var("sysctl_sched_migration_cost", "u32")
  _faults: first(p.numa_faults, 0)
  src_faults: first(p.numa_faults[2 * src_node] + p.numa_faults[2 * src_node + 1], 0) if _faults else 0
  dst_faults: first(p.numa_faults[2 * dst_node] + p.numa_faults[2 * dst_node + 1], 0) if _faults else 0
  total_faults: first(p.total_numa_faults, 0)
  _queue: first(p.se.cfs_rq, addr(env.src_rq.cfs))
  next_buddy: _queue.next == addr(p.se)
  last_buddy: first(_queue.last == addr(p.se), 0)

  # MLLB's inputs.
  src_non_pref_nr: src_rq_nr_running > src_rq_nr_preferred_running
  delta_hot: delta_ns < migration_cost_ns
  cpu_idle: env.idle == CPU_IDLE
  cpu_newly_idle: env.idle == CPU_NEWLY_IDLE
  cpu_not_idle: not (cpu_idle or cpu_newly_idle)
  same_node: src_node == dst_node
  prefer_src: preferred_node == src_node
  prefer_dst: preferred_node == dst_node
  src_len: src_rq_nr_running - 2
  src_load: src_rq_load_avg
  dst_load: dst_rq_load_avg
  dst_len: dst_rq_nr_running
  delta_faults: 1000000 * (dst_faults - src_faults) / (total_faults if total_faults else 1)
  extra_fails: sd_nr_balance_failed > sd_cache_nice_tries
  buddy_hot: dst_rq_nr_running and (next_buddy or last_buddy)

  # What decides a call without showing in MLLB's inputs. LBF_ACTIVE_LB is a macro, so not in BTF.
  active_balance: (env.flags & 0x10) != 0
  smt_domain: (env.sd.flags & SD_SHARE_CPUCAPACITY) != 0
  sched_delayed: first(p.se.sched_delayed, 0)
  _hot_before: p.stats.nr_failed_migrations_hot
  _forced_before: p.stats.nr_forced_migrations

returned:
  migration: ret
  # Missing, rather than wrong, if something turns schedstats off.
  _counting: var("sched_schedstats", "s32") > 0
  _hot: p.stats.nr_failed_migrations_hot != _hot_before if _counting else missing
  _forced: first(p.sched_task_hot, p.stats.nr_forced_migrations != _forced_before)
  outcome: (3 if active_balance else 4 if _forced else 2) if ret else _hot
  # The call passed the hard checks, and the test of hotness decided it.
  judged: (_hot | ret) and not active_balance and not smt_domain

decimals: { src_load: 3, dst_load: 3, delta_faults: 6 }
categories:
  outcome: [refused_hard, refused_hot, moved, moved_active, forced]
