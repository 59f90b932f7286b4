"""A network together with its loss and preprocessing, and how well it does."""
