"""Ghost-imaging names and limits, which the command line imports without loading torch."""

MASK_KINDS = ("heuristic", "random-condensed", "random", "learned")
PATTERN_SET_KINDS = ("hadamard-natural", "hadamard-sequency", "hadamard-cake-cutting", "fourier")
CLASSICAL_METHODS = ("correlation", "omp", "linear", "tv")
NETWORK_METHODS = ("unrolled", "dlgi")  # most accurate first

MAX_ENTRIES = 2**28  # pattern count times pixel count: 1 GiB as float32
MAX_SAMPLES = 2**24
MAX_DETECTORS = 16
