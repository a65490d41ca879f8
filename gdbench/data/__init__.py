"""Sources of data. Each gives a `Dataset`."""
