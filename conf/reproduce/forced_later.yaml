experiment: forced_migrations
always: [task=forced_later]
quick: [target=none, seeds=1, model.max_epochs=20]
claims:
  - paper: Forced migrations
    says: A network foresees a forced move in 92.4% of balanced rows.
    ours: balanced accuracy on all calls of a second run of spin-sleep
    figure: { workload: spin-sleep, policy: lakeml, metric: balanced_accuracy }
    trivial: { policy: is-forced }
    at_least: 0.924
scoreboard:
  - decision: Whether to move a cache-hot task early
    metric: job_time
    default: default
