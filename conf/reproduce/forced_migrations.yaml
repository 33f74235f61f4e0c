quick: [target=none, seeds=1, model.max_epochs=20]
claims:
  - paper: Forced migrations
    says: A network recognises a forced move in 97.4% of balanced rows.
    ours: balanced accuracy on a second run, at worst
    figure: { policy: lakeml, metric: balanced_accuracy }
    trivial: { policy: best-rule }
    at_least: 0.974
