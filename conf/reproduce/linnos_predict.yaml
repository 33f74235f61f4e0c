quick: [seeds=1, model.max_epochs=5, "predict.policies=[linnos,lakeml]"]
claims:
  - paper: LinnOS
    says: Its network is right about 87% to 97% of reads.
    ours: accuracy on later reads
    figure: { policy: linnos, metric: accuracy }
    trivial: { metric: always_fast_accuracy }
    at_least: 0.87
