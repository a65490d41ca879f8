# Four rows that no linear model can classify; use model=mlp.
name: xor
