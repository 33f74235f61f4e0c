# @package _global_
# LAKE: how fast is an encrypted volume whose cipher runs in the worker?
defaults:
  - /worker

experiment:
  name: encryption
  script: lakeml.experiments.encryption
  uses: [seed, seeds, encryption, worker]

encryption:
  # The ciphers: the kernel's fastest AES-GCM, its plain C, the worker's, and half of the sectors
  # on each side.
  policies: [kernel, generic, worker, worker+kernel]
  block_kib: [4, 16, 64, 256, 1024, 2048] # Sizes of the reads and writes, in KiB: powers of two.
  mib: null # The volume's size, in MiB. null means 256, or 4 under emulation.
  batch: 64 # The most sectors in one call to the worker.
