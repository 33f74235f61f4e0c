# The default workload of the probe tcp_rtt: the same as transfers.
defaults:
  - transfers
