"""The parts of the `placements` scenario."""
