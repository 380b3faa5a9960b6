"""Network architectures, model cards and weight files."""
