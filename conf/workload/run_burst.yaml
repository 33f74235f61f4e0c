# The default workload of the probe run_burst: the same as workstation.
defaults:
  - workstation
