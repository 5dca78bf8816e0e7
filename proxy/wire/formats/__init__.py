"""One folder for each model API. Its `FORMAT` is found by `wire.registry`."""
