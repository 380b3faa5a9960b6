"""SLM panel presets, vendor file readers, and the corrections derived from them."""
