"""A model behind HTTP, with the requests and answers of MLflow's scoring server."""
