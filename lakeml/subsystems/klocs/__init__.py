"""KLOCs: kernel objects move between memory tiers together with their file or socket."""
