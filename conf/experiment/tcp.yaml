# @package _global_
# Can a bandit choose each connection's congestion control better than any fixed algorithm?
defaults:
  - override /task: tcp
  - override /model: tcp

experiment:
  name: tcp
  script: lakeml.experiments.tcp
  uses: [seed, seeds, tcp, task, trace, model, quantize]

guest:
  kernel: latest

tcp:
  links:
    rate_mbit: [0.5, 4] # The range of the bottlenecks' rates, in Mbit/s. Each range is drawn from log-uniformly.
    delay_ms: [20, 200] # The range of the idle links' round-trip times, in ms.
    buffer_bdp: [0.25, 4] # The range of the buffers, in bandwidth-delay products. Each holds at least 4 packets.
    loss_percent: [0.3, 5] # The range of the random loss on a lossy link.
    lossy_share: 0.5 # The share of the links that lose packets at random.
  training_links: 240 # The links on which the slot explores.
  test_links: 60 # The other links, on which every policy is scored.
  parallel: 30 # The links that carry traffic at the same time. Too many overload an emulated CPU.
  connections: 4 # The connections on each link, one after another. The first knows nothing of its peer.
  send_seconds: 3 # How long each connection sends.
  pause_seconds: 0.8 # The time between two connections on a link, in which its queue drains.
  exploration: 1 # The probability of a random algorithm on the training links, in place of cubic.
