"""The steps of `make gpu-check`. Each returns its figures, and raises if its check fails."""
