# @package _global_
# Block requests from one fio job, or from a job file.
workload:
  name: fio
  seconds: 10
  inputs: [fio.job]
  script: lakeml.subsystems.blockio.workloads.fio

fio:
  job: null # a job file of your own, in place of the three keys below
  rw: randrw
  bs: 16k
  iodepth: 16
