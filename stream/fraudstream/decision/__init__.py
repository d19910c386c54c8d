"""Turns scores, rules and lists into decisions."""
