experiment: linnos_predict
always: [predict.label=periods, "predict.policies=[heimdall,lakeml]"]
quick: [seeds=1, model.max_epochs=5]
claims:
  - paper: Heimdall
    says: Its network is right about 93% of reads.
    ours: accuracy on later reads, labelled by Heimdall's slow periods
    figure: { policy: heimdall, metric: unweighted_accuracy }
    trivial: { metric: always_fast_accuracy }
    at_least: 0.93
