"""The model, said once: what every engine reads and what a file stores."""
