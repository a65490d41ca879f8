"""From the results table to the terminal, Markdown and HTML."""
