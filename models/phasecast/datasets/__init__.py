"""Training data: image directories, synthetic images and random benches."""
