"""The worker process, and what it shares with a backend's file.

This folder also runs under other interpreters, from Python 3.8 on, where layertap is not installed. It imports only
itself, NumPy, and the one file that holds its adapter.
"""
