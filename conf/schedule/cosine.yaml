# Half a cosine, down to 0 at the end of the budget.
name: cosine
