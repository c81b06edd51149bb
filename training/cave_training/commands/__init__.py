"""The commands of `cave-train`. Torch is imported only once one runs, so help is quick."""
