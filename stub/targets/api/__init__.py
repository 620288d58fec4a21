"""What the protocol and the monitor commands may ask of a target, and what it answers."""
