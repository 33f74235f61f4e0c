quick: [seeds=1, contention.phase_seconds=1]
claims:
  - paper: LAKE
    says: Its policy gives a program that needs the GPU its throughput back.
    ours: the share of its throughput that the competitor keeps
    figure: { policy: auto, metric: competitor_share }
    at_least: 0.9
    needs: gpu
