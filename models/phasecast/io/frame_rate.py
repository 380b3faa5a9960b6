"""Timing constants of video, apart from its readers so that using them does not import FFmpeg."""

DEFAULT_FPS = 30  # for frames that have no timestamps
MAX_TIMESTAMP_GAP_S = 10  # In a stream that may be spliced, a longer gap is a discontinuity.
