"""Detection heads, with the recipe of MMDetection."""
