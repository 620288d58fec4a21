"""The stress run: one module for each scenario. They use the rig of the end-to-end tests."""
