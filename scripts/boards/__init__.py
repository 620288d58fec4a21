"""Bundles, emulated boards and images: the code behind bundle, test-board and test-image."""
