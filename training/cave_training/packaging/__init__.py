"""Turn a fitted network into a bundle: rank, calibrate, paint, measure and write."""
