"""Access to files for the client, shared by every kind of target."""
