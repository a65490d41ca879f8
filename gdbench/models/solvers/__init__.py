"""Reference solvers, which minimize (the sum of the rows' losses) + sum(ridge * weights²)."""
