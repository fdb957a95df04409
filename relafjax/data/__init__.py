"""From a download's clips to records, and from records to batches."""
