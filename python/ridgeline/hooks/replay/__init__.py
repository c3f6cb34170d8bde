"""Compiles and drives the engine of checked replay, whose C++ is in `source`."""
