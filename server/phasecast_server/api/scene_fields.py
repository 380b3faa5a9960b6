"""The field names of a scene, shared by multipart forms and live input headers."""

DEPTH_OPTION_FIELDS = ("depth_values", "depth_bright", "depth_near", "depth_far")
SCENE_FIELDS = (
    "picture",
    "depth",
    "depth_model",
    "side_by_side",
    *DEPTH_OPTION_FIELDS,
    "views",
    "gaze",
    "pupil_mm",
    "true_size",
    "axes",
)
