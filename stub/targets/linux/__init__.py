"""Live processes on Linux. docs/architecture.md describes the layers in this package."""
