"""From a trajectory of losses to an outcome, for every engine."""
