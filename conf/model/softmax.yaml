# Cross-entropy on any number of classes.
name: softmax
