"""Rewrites of a graph, one a file. Each edits the graph that it is given, and says whether it changed anything."""
