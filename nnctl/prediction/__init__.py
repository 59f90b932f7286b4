"""Using a trained model: rows in, named columns out."""
