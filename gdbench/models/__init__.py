"""The built-in models: their losses, their kernels for many trials at once, and their optima."""
