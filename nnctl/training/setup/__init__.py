"""From a config and its data to a model that is ready to train."""
