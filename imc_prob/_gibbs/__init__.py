"""The compiled sampler: arrays in, arrays out."""
