# The default workload of the probe run_burst: the same as services.
defaults:
  - services
