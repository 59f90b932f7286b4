"""Looking inside a network: the gradient check, its costs, and the state of its layers."""
