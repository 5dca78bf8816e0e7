"""What an agent may ask about its own run."""
