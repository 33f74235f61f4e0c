quick: [seeds=1, "klocs.workloads=[rocksdb,redis]"]
claims:
  - paper: KLOCs
    says: RocksDB is 1.96 times as fast as under first-come placement.
    ours: that ratio on the paper's kernel with free migrations, for simulated memory traffic alone
    figure: { workload: rocksdb-paper, policy: klocs-paper, metric: over_naive }
    at_least: 1.96
  - paper: KLOCs
    says: Redis is 2.7 times as fast as under Nimble.
    ours: that ratio on the paper's kernel with free migrations, for simulated memory traffic alone
    figure: { workload: redis-paper, policy: klocs-paper, metric: over_nimble }
    at_least: 2.7
scoreboard:
  - decision: Which files to keep in fast memory
    metric: speedup_paid
    default: naive
    workloads: [rocksdb, redis, fileserver]
    higher_is_better: true
