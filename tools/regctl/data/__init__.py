"""Episode files, published corpora and pulled rounds."""
