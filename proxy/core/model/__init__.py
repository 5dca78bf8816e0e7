"""The rules for a model call and its reply."""
