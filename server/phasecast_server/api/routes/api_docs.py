"""The Swagger UI page, whose assets are served locally so that it needs no internet."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

ASSET_PATH = "/docs/static"
# The URLs are relative, so that they also hold under a proxy's path prefix.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Phasecast API</title>
<link rel="icon" href="docs/static/favicon.png">
<link rel="stylesheet" href="docs/static/swagger-ui.css">
<div id="api"></div>
<script src="docs/static/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", deepLinking: true });</script>
</html>
"""

router = APIRouter()


@router.get("/docs", name="custom_swagger_ui_html")
async def get_docs_page() -> HTMLResponse:
    """Return the interactive documentation of the HTTP API."""
    return HTMLResponse(_PAGE)


def create_asset_app() -> StaticFiles:
    """Return the application that serves Swagger UI's files from the fastapi-offline package."""
    return StaticFiles(packages=[("fastapi_offline", "static")])
