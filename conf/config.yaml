defaults:
  - schema
  - _self_
  - target: guest
  - probe: _unset
  - optional workload: ${probe}
  - optional tuning: ${probe}
  - model: general
  - task: null
  - quantize: auto
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  job:
    name: lakeml
  run:
    dir: runs/${experiment.name}/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: runs/${experiment.name}/${now:%Y-%m-%d_%H-%M-%S.%f}
