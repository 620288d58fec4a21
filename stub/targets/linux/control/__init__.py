"""Run control: planning each resume, classifying each stop, and fork, exec and detach."""
