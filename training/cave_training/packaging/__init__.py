"""From a fitted network to a bundle: rank, calibrate, paint, measure and write."""
