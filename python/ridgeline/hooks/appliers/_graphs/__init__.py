"""What the cuda-graphs applier is made of."""
