"""Sends a file's rows, and their delayed labels, to Kafka."""
