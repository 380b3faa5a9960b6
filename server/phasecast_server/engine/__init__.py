"""The render engine: frame queues, request order, device scheduling and cached renderers."""
