"""`lakeml bench`: times the engine's inference beside other runtimes."""
