# scikit-learn's: 569 rows, 30 features, two classes.
name: breast_cancer
