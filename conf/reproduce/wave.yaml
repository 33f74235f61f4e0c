quick: [seeds=1, "wave.parts=[micro,ladder,learned,rpc]", wave.requests=20000]
claims:
  - paper: Wave
    says: Its optimisations raise the rate at saturation from 258 to 895 thousand requests per second.
    ours: the last step's rate over the first's, with the paper's link as a setting
    figure: { workload: ladder, policy: prestage, metric: saturation }
    over: { policy: baseline }
    at_least: 3.47
    follows_from: the costs in the paper's tables 2 and 3
  - paper: Wave
    says: With the RPC stack and the scheduler both offloaded, RocksDB is within 2.2% of having both on the host.
    ours: its rate over the host's, under multi-queue Shinjuku
    figure: { workload: rpc-multi-queue, policy: offload-all, metric: over_on_host }
    at_least: 0.978
    follows_from: the costs in the paper's tables 2 and 3, and a request size that we chose
scoreboard:
  - decision: Which request a user-space agent runs next
    metric: get_p99
    workloads: [mixed, varied]
