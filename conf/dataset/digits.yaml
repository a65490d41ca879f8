# scikit-learn's: 1,797 images of 8 by 8 pixels, ten classes.
name: digits
