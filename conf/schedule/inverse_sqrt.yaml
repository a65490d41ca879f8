# Falls as 1 / sqrt(step) once the warm-up ends.
name: inverse_sqrt
