# Poisson regression, for a target of counts.
name: poisson
