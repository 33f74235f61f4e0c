experiment: forced_migrations
always: [task=forced_later]
quick: [target=none, seeds=1, model.max_epochs=20]
claims:
  - paper: Forced migrations
    says: A network foresees a forced move in 92.4% of balanced rows.
    ours: balanced accuracy on a second run, at worst
    figure: { policy: lakeml, metric: balanced_accuracy }
    at_least: 0.924
