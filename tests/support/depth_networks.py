"""Small networks with the signatures of Depth Anything V2 and MiDaS, and scenes for them.

Their depth is the image's red channel, so a test draws the expected result into its input.
"""

import numpy as np

from support.onnx_graphs import build_onnx_graph

IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225


def _format_constant(name, shape, values, element_type="float"):
    return f"{name} = Constant <value = {element_type}{shape} {{{', '.join(map(str, values))}}}> ()"


def build_depth_network(
    *,
    names=("pixel_values", "predicted_depth"),
    size="height, width",
    mean=IMAGENET_MEAN,
    std=IMAGENET_STD,
    patch_px=1,
    white=None,
    has_attention=False,
    head="relative",
):
    """Serialise a network that inverts the normalisation by `mean` and `std` to recover red.

    With a `white` of 1 or 255, it normalises its own input first. The `head` "relative" returns
    `(1 + 40 * b) * red + 9 * b`, where b is the mean of blue; "metric", `20 * sigmoid(-4 * red)`;
    and "linear", red.
    """
    image, output = names
    lines = []
    if white:
        lines += [
            _format_constant("mean", [1, 3, 1, 1], [white * value for value in mean]),
            _format_constant("std", [1, 3, 1, 1], [white * value for value in std]),
            f"centred = Sub({image}, mean)",
            "normalised = Div(centred, std)",
        ]
    kernel = np.zeros((2, 3, patch_px, patch_px))
    kernel[0, 0] = std[0] / patch_px**2
    kernel[1, 2] = std[2] / patch_px**2
    if has_attention:
        lines.append(f"attention = Softmax({image})")
    lines += [
        _format_constant("kernel", list(kernel.shape), kernel.ravel()),
        _format_constant("bias", [2], [mean[0], mean[2]]),
        f"planes = Conv <strides = [{patch_px}, {patch_px}]> "
        f"({'normalised' if white else image}, kernel, bias)",
        "red, blue = Split <axis = 1, num_outputs = 2> (planes)",
        *(
            _format_constant(f"c{abs(value):g}", [1], [value])
            for value in (1.0, -4.0, 9.0, 20.0, 40.0)
        ),
        _format_constant("axis", [1], [1], "int64"),
    ]
    lines += {
        "relative": [
            "b = GlobalAveragePool(blue)",
            "gain = Mul(b, c40)",
            "scale = Add(gain, c1)",
            "shift = Mul(b, c9)",
            "scaled = Mul(red, scale)",
            "shifted = Add(scaled, shift)",
            "result = Relu(shifted)",
        ],
        "metric": ["logit = Mul(red, c4)", "unit = Sigmoid(logit)", "result = Mul(unit, c20)"],
        "linear": ["result = Identity(red)"],
    }[head]
    return build_onnx_graph(
        *lines,
        f"{output} = Squeeze(result, axis)",
        input_signature=f"float[batch_size, 3, {size}] {image}",
        output_signature=f"float[batch_size, rows, columns] {output}",
    )


def draw_room(object_nearness=0.5, blue=0.0, shape=(96, 128), seed=0):
    """Return a textured ramp from 0.1 to 0.6 in red, behind a square in the centre.

    `blue` sets the relative network's scale and shift.
    """
    rows, columns = shape
    image = np.full((*shape, 3), blue)
    image[..., 0] = np.linspace(0.1, 0.6, rows)[:, None]
    image[rows // 3 : 2 * rows // 3, columns // 3 : 2 * columns // 3, 0] = object_nearness
    blocks = np.random.default_rng(seed).random((rows // 8, columns // 8))
    image[..., 1] = np.kron(blocks, np.ones((8, 8)))
    return (255 * image).round().astype(np.uint8)


def draw_approaching_object(frame_count, shape=(96, 128)):
    """Return frames whose square approaches, while the network's scale and shift fluctuate."""
    return [
        draw_room(object_nearness, 0.04 * (index % 3), shape)
        for index, object_nearness in enumerate(np.linspace(0.4, 1, frame_count))
    ]
