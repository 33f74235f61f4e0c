"""A CPU scheduler in BPF that asks a model how long each task will run."""
