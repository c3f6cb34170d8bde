"""Ways to make a loader's batches sooner, each of which gives what the loader itself would."""
