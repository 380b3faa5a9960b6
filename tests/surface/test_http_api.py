"""The HTTP and websocket API, the metrics and the log."""

import json

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from phasecast_client import Frame
from phasecast_server.api.router import REST_ROUTERS, UNVERSIONED_ROUTERS, WEBSOCKET_ROUTERS
from phasecast_server.api.routes.driver_stream import _DriverMessage
from phasecast_server.api.routes.ghost.stream import _StreamOptions
from phasecast_server.api.scene_fields import SCENE_FIELDS
from support.sample_data import GREY_BENCH, make_sample_image

DESCRIPTION_KEYS = {"title", "summary", "description", "examples", "tags"}


def normalize_schema(node, schemas):
    """Inline each $ref, sort the keys, and remove prose and class names."""
    if isinstance(node, list):
        return [normalize_schema(child, schemas) for child in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        siblings = {key: value for key, value in node.items() if key != "$ref"}
        return normalize_schema(schemas[node["$ref"].rpartition("/")[2]] | siblings, schemas)
    normalized = {}
    for key, value in sorted(node.items()):
        if key in DESCRIPTION_KEYS:
            continue
        if key == "properties":  # A field may have the name of a prose key.
            value = {name: normalize_schema(value[name], schemas) for name in sorted(value)}
        elif key == "parameters":
            parameters = sorted(value, key=lambda parameter: (parameter["in"], parameter["name"]))
            value = normalize_schema(parameters, schemas)
        elif key in ("mapping", "required") and not isinstance(value, bool):
            value = sorted(value)
        elif key != "default":
            value = normalize_schema(value, schemas)
        normalized[key] = value
    return normalized


def collect_query_parameters(dependant):
    parameters = {
        field.alias: {
            "type": field.field_info.annotation.__name__,
            "default": "required" if field.field_info.is_required() else field.default,
        }
        for field in dependant.query_params
    }
    for dependency in dependant.dependencies:
        parameters |= collect_query_parameters(dependency)
    return dict(sorted(parameters.items()))


def test_openapi_document(server, assert_snapshot):
    document = server.http.get("/openapi.json").raise_for_status().json()
    schemas = document["components"]["schemas"]
    operations = {
        f"{method.upper()} {path}": normalize_schema(operation, schemas)
        for path, methods in sorted(document["paths"].items())
        for method, operation in sorted(methods.items())
    }
    assert_snapshot("openapi", operations)


def test_websocket_routes(assert_snapshot):
    routes = {
        route.path: collect_query_parameters(route.dependant)
        for router in WEBSOCKET_ROUTERS
        for route in router.routes
    }
    assert_snapshot("websocket_routes", dict(sorted(routes.items())))


def test_websocket_messages(assert_snapshot):
    messages = {"live input header": sorted(SCENE_FIELDS)}
    for label, model in (
        ("driver reply", _DriverMessage),
        ("ghost stream options", _StreamOptions),
    ):
        schema = model.model_json_schema()
        messages[label] = normalize_schema(schema, schema.get("$defs"))
    assert_snapshot("websocket_messages", messages)


def test_route_label_values(assert_snapshot):
    labels = {
        f"{route.path} {','.join(sorted(getattr(route, 'methods', ['WEBSOCKET'])))}": route.name
        for router in (*UNVERSIONED_ROUTERS, *REST_ROUTERS, *WEBSOCKET_ROUTERS)
        for route in router.routes
    }
    assert_snapshot("route_labels", dict(sorted(labels.items())))


def test_frame_header(assert_snapshot):
    frame = Frame(7, np.zeros((1, 2, 3), np.uint8), 8, "drive", (520.0,), 8.0)
    message = frame.pack().decode("latin-1")
    header, _ = json.JSONDecoder().raw_decode(message, message.index('{"'))
    assert_snapshot("frame_header", dict(sorted(header.items())))


def test_metrics(server, assert_snapshot):
    server.client.put_display("surface", GREY_BENCH.to_dict(), "double-phase")
    try:
        server.client.show("surface", make_sample_image(GREY_BENCH))
        exposition = server.http.get("/metrics").raise_for_status().text
    finally:
        server.client.delete_display("surface")
    metrics = {}
    values = {"lane": set(), "stage": set(), "state": set()}
    for family in text_string_to_metric_families(exposition):
        if not family.name.startswith("phasecast_") or family.name.endswith("_created"):
            continue
        labels = {pair for sample in family.samples for pair in sample.labels.items()}
        label_names = sorted({name for name, _ in labels})
        if family.name == "phasecast_gpu_memory_bytes":  # It has samples only on a GPU.
            assert label_names in ([], ["device", "kind"])
            label_names = ["device", "kind"]
        metrics[family.name] = {"type": family.type, "labels": label_names}
        for name, value in labels:
            is_other_display = value.startswith("display:") and value != "display:surface"
            if name in values and not is_other_display:
                values[name].add(value)
    label_values = {f"values of {name}": sorted(values[name]) for name in values}
    assert_snapshot("metrics", dict(sorted(metrics.items())) | label_values)


def test_request_log_keys(server, assert_snapshot):
    assert server.http.get("/v1/displays/surface-missing").status_code == 404
    line = next(line for line in server.log.splitlines() if "surface-missing" in line)
    entry = json.loads(line)
    assert_snapshot("request_log", {"logger": entry["logger"], "keys": sorted(entry)})
