# @package _global_
# iperf3's TCP connections come and go on a link whose delay keeps changing, between network namespaces.
workload:
  name: transfers
  script: lakeml.subsystems.tcp.workloads.transfers
  seconds: 40

transfers:
  rate_mbit: 8 # The rate of the bottleneck that the connections share, in Mbit/s.
  delays_ms: [10, 20, 30, 45, 60, 80] # The round-trip times of the idle link, of which one is drawn at random.
  change_seconds: 1 # The time between two such draws.
  buffer_packets: 40 # The packets that the bottleneck's queue holds.
  loss_percent: 0.1 # The share of the senders' packets that are lost at random.
  # For each sender, the options of its iperf3. It repeats its transfer, with random pauses.
  senders: ["--time=6", "--time=15 --fq-rate=1M --length=8K", "--bytes=500K --length=16K"]
