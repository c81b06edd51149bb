# The service. Build with --build-arg EXTRAS= for an image without the CUDA libraries.
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=[gpu]
ENV PATH=/opt/cave/venv/bin:$PATH HF_HOME=/opt/cave/hub
WORKDIR /src
COPY . .
# Packing fetches the built-in model's backbone into the hub's cache, where any bundle finds it.
# Without CUDA, ONNX Runtime's CPU build does the same in a sixth of the space.
# hadolint ignore=DL3013
RUN python -m venv /opt/cave/venv \
    && pip install --no-cache-dir --constraint docker/constraints.txt ".${EXTRAS}" \
    && if [ -z "$EXTRAS" ]; then \
        runtime=$(sed -n 's/^\(onnxruntime==[0-9.]*\).*/\1/p' docker/constraints.txt) \
        && pip uninstall --yes onnxruntime-gpu && pip install --no-cache-dir "$runtime"; \
    fi \
    && cave pack pascal12 /tmp/packed \
    && pip uninstall --yes pip setuptools \
    && chmod -R a+rX /opt/cave

FROM python:3.11-slim-bookworm
COPY --from=build /opt/cave /opt/cave
ENV PATH=/opt/cave/venv/bin:$PATH \
    HF_HOME=/opt/cave/hub \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    ORT_DISABLE_TELEMETRY=1 \
    CAVE_HOST=0.0.0.0 \
    CAVE_PORT=8000 \
    CAVE_MODEL_STORE=/model_store
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.environ['CAVE_PORT'])); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["cave"]
CMD ["serve"]
