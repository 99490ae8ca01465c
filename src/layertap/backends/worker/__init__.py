"""The worker process and its adapters.

This folder also runs under other interpreters, from Python 3.8 on, where layertap is not installed. It imports only
itself, NumPy and the runtime. An adapter is a module with `version()` and a class `Model` (see `adapter.py`).
"""
