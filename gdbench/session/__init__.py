"""A sweep at work: what is reused, run, recorded and saved."""
