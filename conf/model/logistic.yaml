# Log loss on two classes.
name: logistic
