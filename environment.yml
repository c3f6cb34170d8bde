# All that a build needs, for a machine on which you are not root:
#
#     micromamba create --file environment.yml
#     micromamba run --name ridgeline pip install .
name: ridgeline
channels: [conda-forge]
# Later releases of fmt work too, but take longer to compile.
dependencies: [cli11, cmake, cxx-compiler, fmt=10, libsqlite, ninja, pip, python, toml11, zlib, zstd]
