"""What the agents' and the reviewers' listeners do alike."""
