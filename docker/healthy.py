"""The image's health check: exit with status 1 unless this container's server is ready."""

import os
import sys

import httpx

scheme = "https" if os.environ.get("PHASECAST_TLS_CERT") else "http"
url = f"{scheme}://127.0.0.1:{os.environ.get('PHASECAST_PORT') or 8000}/healthz"
# The certificate is for the server's public name, and no secret is sent.
response = httpx.get(url, verify=False, trust_env=False)
sys.exit(None if response.is_success else response.text)
