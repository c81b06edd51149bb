"""What CAVE is compared with: rival classifiers, post-hoc methods, attributions and ablations."""
