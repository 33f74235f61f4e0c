quick:
  - crossover.applications=[mllb,kml,linnos,knn]
  - crossover.features=[]
  - crossover.max_batch=256
  - crossover.samples=5
claims:
  - paper: LAKE
    says: A GPU runs LinnOS's network faster than the kernel from a batch of 8.
    ours: the worker's time over the engine's, at that batch
    figure: { workload: linnos, policy: worker, metric: ns_batch8 }
    over: { policy: engine }
    at_most: 1
    needs: gpu
  - paper: LAKE
    says: A GPU runs KML's network faster than the kernel from a batch of 64.
    ours: the worker's time over the engine's, at that batch
    figure: { workload: kml, policy: worker, metric: ns_batch64 }
    over: { policy: engine }
    at_most: 1
    needs: gpu
  - paper: LAKE
    says: A GPU runs MLLB's network faster than the kernel from a batch of 256.
    ours: the worker's time over the engine's, at that batch
    figure: { workload: mllb, policy: worker, metric: ns_batch256 }
    over: { policy: engine }
    at_most: 1
    needs: gpu
  - paper: LAKE
    says: A GPU runs nearest neighbours faster than the kernel from a batch of 128.
    ours: the worker's time over the engine's, at that batch
    figure: { workload: knn, policy: worker, metric: ns_batch128 }
    over: { policy: engine }
    at_most: 1
    needs: gpu
