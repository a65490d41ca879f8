"""From settings to validated trials."""
