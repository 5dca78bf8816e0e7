"""Bytes to neutral calls, results and usage, and back. No I/O."""
