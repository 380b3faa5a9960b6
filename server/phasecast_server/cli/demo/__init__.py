"""`phasecast demo`: an end-to-end run that needs no hardware."""
