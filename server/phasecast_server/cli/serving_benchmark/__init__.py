"""`phasecast benchmark`: frame rate and age from a sender, through a server, to a driver."""
