"""The built-in models on a table, with their optimum, curvature and limits."""
