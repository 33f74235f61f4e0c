"""`lakeml bench`: the engine timed beside its peers."""
