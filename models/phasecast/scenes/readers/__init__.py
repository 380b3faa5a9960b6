"""Readers of RGB-D images, RGB-D video, meshes and spot lists."""
