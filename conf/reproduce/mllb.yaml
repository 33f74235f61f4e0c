quick: [target=none, seeds=1]
claims:
  - paper: MLLB
    says: A small network agrees with can_migrate_task on 99% of calls.
    ours: accuracy on later calls
    figure: { policy: lakeml, metric: accuracy }
    trivial: { policy: best-rule }
    at_least: 0.99
