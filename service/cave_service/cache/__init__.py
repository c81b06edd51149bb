"""Mesh renders, kept in Redis or in memory."""
