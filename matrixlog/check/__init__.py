"""The CPU against the GPU. This file imports nothing: pytest loads `plugin` in every run."""
