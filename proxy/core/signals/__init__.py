"""Signals: how they are raised, routed, timed out, resolved and told of."""
