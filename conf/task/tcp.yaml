# Learn which congestion control earns a connection the highest reward, from the log of experiment=tcp.
defaults:
  - override /model@_global_.model: tcp

name: tcp
bandit: true
label: advantage # the reward, less the mean reward of the link's other connections
features: [handshake_rtt_us, earlier_connections, min_rtt_us, peak_rate_kbit, bdp_packets,
  peak_queue_us, peak_queue_percent, least_loss_permille, last_loss_permille, last_goodput_kbit]
group: link
validation_share: 0.1
test_share: 0.2
