quick: [seeds=1, "sbpf.applications=[stats64,grep]", "sbpf.parts=[modes,checks]"]
claims:
  - paper: λ-IO
    says: Safety checks add at most 17% to the compute time of the statistics applications.
    ours: the fraction of compute time that the checks add to stats64
    figure: { workload: stats64, policy: lakeml, metric: check_overhead }
    at_most: 0.17
    needs: clock
  - paper: λ-IO
    says: Safety checks are that cheap in general. (The paper times only its statistics applications.)
    ours: the fraction of compute time that the checks add, at worst over the applications
    figure: { policy: lakeml, metric: check_overhead }
    at_most: 0.17
    needs: clock
  - paper: λ-IO
    says: Dispatching is up to 5.12 times as fast as buffered reads.
    ours: the speed-up of grep with a warm page cache, on a stand-in drive
    figure: { workload: grep-warm, policy: dispatched, metric: speedup }
    at_least: 5.12
    follows_from: the stand-in drive's bandwidths, and the size that we chose for the page cache
  - paper: λ-IO
    says: Dispatching is less than 5% slower than always using the faster side.
    ours: the extra time over the faster side, for stats64 with a cold page cache
    figure: { workload: stats64, policy: dispatched, metric: dispatch_overhead }
    at_most: 0.05
    follows_from: the profiling period that we chose, and the stand-in drive's speed
scoreboard:
  - decision: Whether a program runs on the host or on the drive
    metric: seconds
    default: buffered
    workloads: [stats64-half, stats32-half, knn-half, grep-half, bitmap-half]
