"""A network between its encoder and its head, and how well it does."""
