# @package _global_
# Block requests from one fio job, or from a job file.
workload:
  name: fio
  seconds: 10
  inputs: [fio.job]
  script: lakeml.subsystems.blockio.workloads.fio

fio:
  job: null # A job file of your own, in place of the keys `rw`, `bs` and `iodepth`.
  rw: randrw # The access pattern, as in fio, such as `randread` or `write`.
  bs: 16k # The size of a request, in bytes with a suffix as in fio.
  iodepth: 16 # The number of requests in flight.
