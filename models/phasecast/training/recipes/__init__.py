"""The training data, loss and learning rate of each network."""
