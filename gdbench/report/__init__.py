"""From the results table to summaries, files and pages."""
