"""Consumes labels into the history store, and measures live precision and recall."""
