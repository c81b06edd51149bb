"""Fitting the network and the volumes to photos."""
