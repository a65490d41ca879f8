"""Which rates to try next, and which to recommend. It runs nothing itself."""
