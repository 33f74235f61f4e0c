"""Configuration: the types of the Hydra configs, and how they are found, loaded and checked."""
