"""Many fits at once: model comparison, cross-validation and simulation studies."""
