"""The objective on batches of models, and the one loop that climbs it."""
