"""What compiled code is built from: vector lanes, products, elementary functions."""
