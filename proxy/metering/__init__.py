"""What a model call costs: prices, token counts, and the cache of request prefixes."""
