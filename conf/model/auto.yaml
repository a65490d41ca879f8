# linear, logistic or softmax, whichever suits the target.
name: auto
