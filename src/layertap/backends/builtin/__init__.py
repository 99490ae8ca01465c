"""Our own backends, one file a runtime. The catalogue takes every `Entry` at the top level of a file here.

A file imports its runtime and NumPy only inside functions, so that it can be listed at no cost. One with an adapter
also runs in the worker, on Python 3.8 or later, where nothing of layertap exists but `plugin.py`, `worker/` and
this folder.
"""
