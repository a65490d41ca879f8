# scikit-learn's, in raw units: 442 rows, 10 features, a numeric target.
name: diabetes
