quick: [seeds=1, "sbpf.applications=[stats64,grep]", "sbpf.parts=[modes,checks]"]
claims:
  - paper: λ-IO
    says: Checks add at most 17% to the compute time of its statistics.
    ours: the share added to stats64
    figure: { workload: stats64, policy: lakeml, metric: check_overhead }
    at_most: 0.17
    needs: clock
  - paper: λ-IO
    says: Dispatching is up to 5.12 times as fast as buffered reads.
    ours: the speed-up of grep when warm, on a stand-in drive
    figure: { workload: grep-warm, policy: dispatched, metric: speedup }
    at_least: 5.12
  - paper: λ-IO
    says: Dispatching costs under 5%.
    ours: the time over the better side's, for stats64 when cold
    figure: { workload: stats64, policy: dispatched, metric: dispatch_overhead }
    at_most: 0.05
