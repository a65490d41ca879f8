# Dense layers, with the loss that suits the target.
name: mlp
hidden: [32]
activation: tanh
