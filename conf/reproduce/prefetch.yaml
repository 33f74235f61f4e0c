quick: [seeds=1, prefetch.samples=20000]
scoreboard:
  - decision: What to prefetch, for recurring SQLite reports
    metric: stalls
    workloads: [sqlite-reports]
  - decision: What to prefetch, for an interpreter's start-ups
    metric: stalls
    workloads: [startups]
