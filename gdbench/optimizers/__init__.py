"""Update rules: written once as NumPy arithmetic, traced, then compiled or interpreted."""
