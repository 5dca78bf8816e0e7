"""Notifications of signals: their content, their delivery, and the dead letters."""
