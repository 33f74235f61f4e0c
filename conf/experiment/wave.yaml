# @package _global_
# Wave: can a policy outside the kernel schedule in microseconds?
defaults:
  - override /target: none
  - override /probe: pages
  - override /workload: hotset

experiment:
  name: wave
  script: lakeml.experiments.wave

seeds: 3
epochs: 200 # of the recording that the memory agent's model learns from

guest:
  slow_mib: 512

wave:
  parts: [micro, ladder, tails, learned, rpc, links, vms, sol]
  policies: [fifo, shinjuku, multi-queue, shenango, lakeml]
  custom: {} # such as +wave.custom.mine=mine.c, or mine.py:Mine
  link: # the paper's table 2
    read_ns: 750
    write_ns: 50
    send_ns: 340
    receive_ns: 350
    interrupt_ns: 1600
  cpus: 16
  workers: 200
  requests: 100000
  get_us: 10
  range_us: 10000
  range_share: 0.005
  slice_us: 30
  tail_us: 200
  loads: [0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8]
  equal_load: 0.7
  payload_words: 8
  coherent_ns: 150
  sol_gib: 1
  live_requests: 300
  live_seconds: 12
  port: 7379
