"""Bottom-up networks."""
