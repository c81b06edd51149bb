"""The entry point for launchers that take a module: `torchrun -m cave_training run ...`."""

from cave_training.cli import main

if __name__ == "__main__":
    main()
