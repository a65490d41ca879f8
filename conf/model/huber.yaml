# Linear regression with Huber's loss: squared up to an error of delta, and straight beyond.
name: huber
delta: 1.0
