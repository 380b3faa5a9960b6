# docker build -f docker/Dockerfile -t phasecast:cuda .
# docker build -f docker/Dockerfile -t phasecast:cpu --build-arg VARIANT=cpu .
#
# CUDA and cuDNN come as torch's wheels, which ONNX Runtime uses too, so one base serves both.
ARG BASE=docker.io/library/python:3.14-slim-trixie

FROM ${BASE} AS libraries
ARG VARIANT=cuda
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN python3 -m venv /opt/phasecast
ENV PATH=/opt/phasecast/bin:$PATH
COPY docker/requirements.txt /tmp/
RUN install="pip install --no-cache-dir --no-deps --only-binary :all:" && case "$VARIANT" in \
    cuda) $install -r /tmp/requirements.txt ;; \
    cpu) grep -Ev '^(torch=|triton=|nvidia-|cuda-)' /tmp/requirements.txt | $install -r /dev/stdin \
        && $install --index-url "$TORCH_CPU_INDEX" "$(grep ^torch= /tmp/requirements.txt)+cpu" ;; \
    *) echo "VARIANT is cuda or cpu." >&2; false ;; \
    esac

FROM libraries AS package
COPY pyproject.toml README.md /source/
COPY models /source/models
COPY server /source/server
COPY client /source/client
COPY docker/list_licenses.py /source/
RUN python /source/list_licenses.py > /opt/phasecast/THIRD_PARTY_LICENSES.md
# pip check fails if the lock has fallen behind pyproject.toml.
RUN pip install --no-cache-dir --no-deps /source && pip check

FROM ${BASE}
ARG VARIANT=cuda
# On a GPU, Triton and torch.compile build C and C++ at run time. The base has Python's headers.
RUN if [ "$VARIANT" = cuda ]; then \
        apt-get update \
        && apt-get install -y --no-install-recommends g++ \
        && rm -rf /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 10001 --home-dir /data --no-create-home phasecast \
    && install -d -o phasecast -g phasecast -m 700 /data /var/cache/phasecast
COPY --from=package /opt/phasecast /opt/phasecast
COPY docker/healthy.py /opt/
# The compile caches stay out of /data, which several containers share.
ENV PATH=/opt/phasecast/bin:$PATH \
    PHASECAST_HOST=0.0.0.0 \
    PHASECAST_DATA=/data \
    TRITON_CACHE_DIR=/var/cache/phasecast/triton \
    TORCHINDUCTOR_CACHE_DIR=/var/cache/phasecast/inductor \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    ORT_DISABLE_TELEMETRY=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    AWS_EC2_METADATA_DISABLED=true \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=5m CMD ["python", "/opt/healthy.py"]
ENTRYPOINT ["phasecast"]
CMD ["serve"]
