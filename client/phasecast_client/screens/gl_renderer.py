"""OpenGL rendering of pages, with one texel for each pixel and no filtering."""

import ctypes

import numpy as np
from pyglet import gl
from pyglet.graphics.shader import Shader, ShaderProgram

from phasecast_client.screens.interface import Page

_VERTEX_SHADER = """#version 330 core
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }
"""
# Each plane is a layer, so that the CPU never interleaves them. A layer of -1 is black.
_FRAGMENT_SHADER = """#version 330 core
layout(origin_upper_left) in vec4 gl_FragCoord;
uniform sampler2DArray planes;
uniform ivec3 layers;
out vec4 colour;
float level(int layer) {
    return layer < 0 ? 0.0 : texelFetch(planes, ivec3(gl_FragCoord.xy, layer), 0).r;
}
void main() { colour = vec4(level(layers.r), level(layers.g), level(layers.b), 1); }
"""


class GlRenderer:
    """Draws pages in the current OpenGL context."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._program = ShaderProgram(
            Shader(_VERTEX_SHADER, "vertex"), Shader(_FRAGMENT_SHADER, "fragment")
        )
        self._program.use()
        object_id = gl.GLuint()
        gl.glGenVertexArrays(1, ctypes.byref(object_id))
        gl.glBindVertexArray(object_id)
        gl.glGenTextures(1, ctypes.byref(object_id))
        gl.glBindTexture(gl.GL_TEXTURE_2D_ARRAY, object_id)
        gl.glTexParameteri(gl.GL_TEXTURE_2D_ARRAY, gl.GL_TEXTURE_MIN_FILTER, gl.GL_NEAREST)
        gl.glTexImage3D(
            gl.GL_TEXTURE_2D_ARRAY,
            0,
            gl.GL_R8,
            width,
            height,
            3,
            0,
            gl.GL_RED,
            gl.GL_UNSIGNED_BYTE,
            None,
        )
        gl.glPixelStorei(gl.GL_UNPACK_ALIGNMENT, 1)
        gl.glDisable(gl.GL_DITHER)

    def upload_page(self, page: Page) -> None:
        """Copy a page of uint8 planes, each (height, width), to the texture."""
        layers = [-1 if plane is None else layer for layer, plane in enumerate(page)]
        self._program["layers"] = (layers * 3)[:3]
        for layer, plane in enumerate(page):
            if plane is not None:
                # OpenGL reads from a raw pointer, with no bounds check.
                assert (plane.shape[::-1], plane.dtype) == (self._size, np.uint8)
                data = np.ascontiguousarray(plane)
                region = 0, 0, layer, *self._size, 1
                gl.glTexSubImage3D(
                    gl.GL_TEXTURE_2D_ARRAY,
                    0,
                    *region,
                    gl.GL_RED,
                    gl.GL_UNSIGNED_BYTE,
                    data.ctypes.data,
                )

    def draw_page(self) -> None:
        """Draw the uploaded page to the back buffer."""
        gl.glViewport(0, 0, *self._size)
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, 3)

    def wait_for_swap(self) -> None:
        """Block until the queued buffer swap has completed."""
        gl.glFinish()
