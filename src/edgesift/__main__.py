"""`python -m edgesift`, which is how torchrun starts it."""

from edgesift.cli import main

if __name__ == "__main__":
    main()
