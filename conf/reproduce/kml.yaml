quick: [seeds=1]
claims:
  - paper: KML
    says: Learned readahead gives up to 2.3 times the throughput.
    ours: throughput over the default's, on the best workload
    figure: { policy: kml, metric: throughput }
    over: { policy: default }
    at_least: 2.3
    best: true
    needs: clock
scoreboard:
  - decision: How far to read ahead in a file
    metric: device_cost
    default: default
    workloads: [updaterandom, mixgraph, sqlite-oltp, mix]
