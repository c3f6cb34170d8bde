"""Evidence that no later batch is larger than those seen, for data that is too long to scan.

`reading` follows the code that makes a batch, by the rules of `sizes`. `collating` tries a
DataLoader's `collate_fn` on a longer sample. Whatever they do not know counts as unbounded.
"""
