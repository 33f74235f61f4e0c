# The default workload of the probe file_reuse: the same as workstation.
defaults:
  - workstation
