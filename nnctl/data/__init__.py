"""From files to batches: readers, splits, fitted preprocessing, and the order of rows."""
