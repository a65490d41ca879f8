"""The plain Python engine: one trial at a time, a step at a time."""
