quick: [target=none, seeds=1]
claims:
  - paper: LAKE
    says: Polling shared memory has a ninth of the latency of a netlink socket.
    ours: a socket's latency over the ring's, between two processes
    figure: { workload: native, policy: socket, metric: latency_ns }
    over: { policy: ring }
    at_least: 9
    needs: clock
