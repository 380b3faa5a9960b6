"""The capabilities that methods declare."""

from dataclasses import replace

import pytest

from phasecast.methods.registry import METHODS, Method
from phasecast.onnx_models.model import resolve_model

ONNX_METHODS = [method for method in METHODS if method.is_onnx]


@pytest.mark.parametrize("method", ONNX_METHODS, ids=lambda method: method.name)
def test_pretrained_method_declares_the_capabilities_in_its_model_card(method):
    derived_method = Method.from_model(resolve_model(method.model))
    assert replace(derived_method, summary=method.summary, model=method.model) == method
