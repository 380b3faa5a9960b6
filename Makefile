PYTHON ?= python3
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/installed
WEIGHTS := models/phasecast/weights

.PHONY: demo test test-large endure lock lint install gpu-check benchmark studies weights

demo: install
	$(BIN)/phasecast demo

test: install
	$(BIN)/pytest -m "not large"

test-large: install
	$(BIN)/pytest -m large

endure: install
	$(BIN)/pytest -n 0 -s $(addprefix tests/endurance/,soak.py kills.py fuzz.py)
	$(BIN)/pytest tests/test_parsers.py --hypothesis-profile long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# uv finds or downloads the interpreter that .python-version names.
$(INSTALLED): pyproject.toml .python-version | $(UV)
	$(UV) venv -q --clear --seed .venv
	$(UV) pip install -q --python .venv --compile-bytecode -e ".[dev]"
	$(BIN)/python -m compileall -q models server client
	touch $@

# Outside the checkout, since pyenv rejects a .python-version that it has not installed.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install -q uv

# The images get the versions that .venv has, and so those that were tested.
lock: install
	$(UV) pip freeze -q --python .venv --exclude-editable | sed 's/+.*//' > .venv/tested.txt
	$(UV) pip compile -q pyproject.toml --extra s3 -c .venv/tested.txt \
		--python-platform x86_64-manylinux_2_36 --no-annotate --custom-compile-command "make lock" \
		-o docker/requirements.txt

gpu-check: install
	$(BIN)/python -c "from phasecast.runtime.device import Device; Device.from_name('cuda')"
	$(BIN)/pytest -n auto --maxprocesses 12 tests/library/runtime/test_cuda.py tests/library/runtime/test_gpu_features.py
	$(BIN)/python benchmarks/gpu.py > gpu-report.md
	cat gpu-report.md

benchmark: install
	$(BIN)/python benchmarks/run_all.py

studies: install
	$(BIN)/python benchmarks/render.py
	$(BIN)/python benchmarks/solver.py
	$(BIN)/python benchmarks/depth.py
	$(BIN)/python benchmarks/scene_types.py
	$(BIN)/python benchmarks/published_networks.py
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/jobs.py
	$(BIN)/python benchmarks/ghost.py
	$(BIN)/python benchmarks/lenses.py
	$(BIN)/python benchmarks/onnx_overhead.py
	$(BIN)/python benchmarks/streaming.py
	$(BIN)/python benchmarks/plm_driver.py

TRAIN = $(BIN)/phasecast train $(1) -o $(WEIGHTS)/$(1).safetensors
PHOTOS = --pictures "$(PICTURES)"

weights: install
	$(if $(and $(PICTURES),$(DIGITS)),,$(error Name two folders: make weights PICTURES=A DIGITS=B))
	$(call TRAIN,fast) --steps 8000 $(PHOTOS)
	$(call TRAIN,fine) --steps 6000 $(PHOTOS)
	$(call TRAIN,fast) --steps 420 --seed 1 $(PHOTOS) --polish $(WEIGHTS)/fast.safetensors
	$(call TRAIN,fine) --steps 260 --seed 1 $(PHOTOS) --polish $(WEIGHTS)/fine.safetensors
	$(call TRAIN,fast-video) $(PHOTOS)
	$(call TRAIN,fine-depth) $(PHOTOS)
	$(call TRAIN,fine) --steps 1200 --seed 2 $(PHOTOS) --polish $(WEIGHTS)/fine.safetensors
	$(call TRAIN,near) $(PHOTOS)
	$(call TRAIN,tensor-holography) $(PHOTOS)
	$(call TRAIN,holo-encoder) --perceptual $(PHOTOS)
	$(call TRAIN,gan-holo) --pictures "$(DIGITS)"
	$(call TRAIN,aberration-net) $(PHOTOS)
	$(call TRAIN,mdhgn) $(PHOTOS)
	$(call TRAIN,volume-unet) --pictures "$(DIGITS)"
	$(call TRAIN,deepcgh)
	$(call TRAIN,speckle-resnet)
	$(call TRAIN,binary-unet)
	$(call TRAIN,fringe-gan)
	for m in 64 128 256; do for pair in unrolled:random dlgi:heuristic; do name=$${pair%:*}; \
		$(BIN)/phasecast ghost mask --kind $${pair#*:} --measurements $$m -o .venv/mask.npy && \
		$(BIN)/phasecast train $$name --mask .venv/mask.npy --pictures "$(DIGITS)" \
			$$([ $$name = unrolled ] && echo --learn-mask) -o $(WEIGHTS)/$$name-$$m.safetensors \
		|| exit 1; done; done
	for name in tensor-holography holo-encoder gan-holo aberration-net deepcgh mdhgn \
		speckle-resnet volume-unet binary-unet fringe-gan; do \
		$(BIN)/phasecast export $$name -o $(WEIGHTS)/$$name.onnx || exit 1; done
