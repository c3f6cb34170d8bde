"""Makes a whole batch at once, by running a dataset's own code once for all of its items.

`sandbox` runs that code with an index that stands for each of the batch's, and lets it do only what
works alike on every item. `values` are what it computes with, `rows` where they come from, and
`functions` and `transforms` what it may call. A `recipe` puts off the work on images until the
script moves them. `makers` joins these with `graphs`, for PyTorch Geometric, and `feed` audits
them. This package needs NumPy.
"""
