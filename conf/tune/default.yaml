# The hyperparameter search of `lakeml tune`.
budget_ns: null # The longest median inference time for one row, in ns. It must be set.
trials: 30 # The number of models to train and time.
# The validation score to maximize: `balanced_accuracy` or `accuracy` for classes, and `r2` for a
# regression. If null, the first of these that applies.
metric: null
kinds: [network, trees] # The kinds of model to try. Setting `model.kind` limits the search to one.
max_layers: 3 # The largest number of hidden layers in a network.
max_width: 256 # The largest width of a hidden layer.
max_trees: 32 # The largest number of trees in a forest.
