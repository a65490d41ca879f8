"""What a sweep leaves: the columns of its table, and its own record."""
