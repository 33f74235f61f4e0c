# @package _global_
# Wave: can a policy outside the kernel schedule in microseconds?
defaults:
  - override /target: none
  - override /probe: pages
  - override /workload: hotset
  - override /model: service_time

experiment:
  name: wave
  script: lakeml.experiments.wave
  bundled_trace: memory-graph
  uses: [seed, seeds, wave, model, quantize]
  uses_with_kernel: [epochs, probe, workload, tuning, pages, hotset]

seeds: 3
epochs: 200 # The number of epochs to cut a memory trace into.

guest:
  slow_mib: 512

wave:
  parts: [micro, ladder, tails, learned, rpc, links, vms, sol] # The parts of the study to run.
  # The scheduling policies of the part `tails`, and of the live run.
  policies: [fifo, shinjuku, multi-queue, shenango, lakeml]
  custom: {} # Your own policies by name, such as `+wave.custom.mine=mine.c` or `mine.py:Mine`.
  link:
    read_ns: 750 # The cost of a read across PCIe, in ns. All five are from the paper's table 2.
    write_ns: 50 # The cost of a write across PCIe, in ns.
    send_ns: 340 # The cost of sending an interrupt, in ns.
    receive_ns: 350 # The cost of receiving an interrupt, in ns.
    interrupt_ns: 1600 # An interrupt's latency from end to end, in ns.
  cpus: 16 # The simulated host's CPUs.
  workers: 200 # The threads that serve requests.
  requests: 100000 # The requests in each simulation.
  get_us: 10 # The service time of a GET, in µs.
  range_us: 10000 # The service time of a RANGE, in µs.
  range_share: 0.005 # The share of the requests that are RANGEs.
  slice_us: 30 # The time slice of the preemptive policies, in µs.
  tail_us: 200 # The limit on the p99 latency of GETs that defines saturation, in µs.
  # The loads of the part `tails`, as shares of what the CPUs could serve if scheduling were free.
  loads: [0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8]
  equal_load: 0.7 # The load of the part `learned`, as such a share.
  payload_words: 8 # The assumed size of a request, in words of 8 bytes.
  coherent_ns: 150 # The assumed cost of a cache line over a coherent link, in ns.
  sol_gib: 1 # The memory that SOL's loop is timed on, in GiB. The time is scaled to 100 GiB.
  live_requests: 300 # The requests in each live run of RocksDB.
  live_seconds: 12 # The length of each live run of a memory agent, in seconds.
  # The config of the live memory agent's model: a name or a YAML file. `model` is the scheduler's.
  memory_model: pages
  memory_precision: int16 # The precision of the memory agent's model, as for `quantize=`.
  port: 7379 # The loopback port of the live RPC agent.
