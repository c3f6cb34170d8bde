"""What `ridgeline run` puts into a Python job.

The command carries these files and unpacks them under another name, so they import one another
only relatively, and need nothing but the standard library of Python 3.9 and the job's own PyTorch.
"""
