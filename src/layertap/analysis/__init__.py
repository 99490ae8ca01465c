"""Analyses. They return dataclasses and print nothing."""
