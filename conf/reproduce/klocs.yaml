quick: [seeds=1, "klocs.workloads=[rocksdb,redis]"]
claims:
  - paper: KLOCs
    says: RocksDB is 1.96 times as fast as under first-come placement.
    ours: that ratio, for simulated memory traffic alone
    figure: { workload: rocksdb, policy: klocs, metric: over_naive }
    at_least: 1.96
  - paper: KLOCs
    says: Redis is 2.7 times as fast as under Nimble.
    ours: that ratio, for simulated memory traffic alone
    figure: { workload: redis, policy: klocs, metric: over_nimble }
    at_least: 2.7
