"""Leader elections, and the placement of new partitions."""
