"""The modules: building them, and talking to them. Runs in the runner too."""
