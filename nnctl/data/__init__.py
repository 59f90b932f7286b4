"""From files to batches: readers, splits, scaling, and the order of rows."""
