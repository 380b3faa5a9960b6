"""The Phasecast server: the API, displays, the render engine, jobs and storage."""
