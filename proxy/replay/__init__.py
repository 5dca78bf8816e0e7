"""Recorded conversations, run through the guard on a store in memory."""
