"""The backbones in torch, and the one cached way from a photo to its features."""
