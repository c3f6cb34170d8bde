"""Runs a job with no GPU, while it believes that it has one.

Its GPU tensors are really on PyTorch's `meta` device, which has shapes and no data, and which
autograd handles in any build with no driver. Python is told that they are on `cuda`. C++ is not, so
what PyTorch decides there by the device, such as autocast and the kind of attention, is done here.
"""
