quick: [workload=mixed, seeds=2, loop.seconds=3, "loop.policies=[hedge,linnos,best-rule,lakeml]"]
claims:
  - paper: LinnOS
    says: Moving the reads that it predicts to be slow cuts mean latency by 9.6% or more.
    ours: mean latency over the baseline's, on the mixed load
    figure: { workload: mixed, policy: linnos, metric: mean_latency }
    over: { policy: baseline }
    at_most: 0.904
scoreboard:
  - decision: Which replica serves a read, and when to hedge it
    metric: mean_latency
    default: baseline
