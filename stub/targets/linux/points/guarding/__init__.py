"""Page guards, and what makes one unsafe to close."""
