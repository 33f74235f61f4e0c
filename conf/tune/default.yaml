# What `lakeml tune` searches. docs/how-to/run-experiments.md says what each key means.
budget_ns: null
trials: 30
metric: balanced_accuracy
kinds: [network, trees]
max_layers: 3
max_width: 256
max_trees: 32
