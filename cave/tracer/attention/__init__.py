"""Relevance through a vision transformer. docs/research/method.md gives the rules."""
