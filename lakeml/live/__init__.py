"""Runs models in a live kernel: hook sessions, shadow runs, A/B tests and online retraining."""
