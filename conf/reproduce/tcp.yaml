quick: [seeds=1, tcp.training_links=60, tcp.test_links=12, tcp.connections=2]
scoreboard:
  - decision: Which congestion control a TCP connection gets
    metric: reward
    default: cubic
    higher_is_better: true
