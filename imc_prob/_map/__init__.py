"""The solver behind the point estimate: a problem in, arrays out."""
