"""Finding the best parallel plan."""
