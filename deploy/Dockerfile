# From the root of the checkout: docker build -f deploy/Dockerfile -t halengine .

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY requirements/runtime.txt requirements/
RUN python -m venv /opt/halengine \
    && /opt/halengine/bin/pip install --no-cache-dir --require-hashes -r requirements/runtime.txt
COPY . .
RUN /opt/halengine/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/halengine /opt/halengine
COPY deploy/prefect.yaml deploy/compile_kernels.py /opt/halengine/deploy/
ENV PATH=/opt/halengine/bin:$PATH \
    NUMBA_CACHE_DIR=/home/halengine/.numba \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false
RUN useradd --create-home --uid 1000 halengine \
    && install -d -o halengine -g halengine -m 700 /store \
    && install -d -o halengine -g halengine /reports
USER 1000
WORKDIR /home/halengine
RUN python /opt/halengine/deploy/compile_kernels.py
CMD ["halengine", "--help"]
