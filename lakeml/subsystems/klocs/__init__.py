"""KLOCs: kernel objects are tiered by the file or socket that they belong to."""
