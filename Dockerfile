FROM python:3.15-slim AS build
RUN pip install --no-cache-dir "uv>=0.14"
ENV UV_PROJECT_ENVIRONMENT=/opt/simfuse UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-default-groups --no-install-project
COPY README.md LICENSE ./
COPY service service
COPY workers workers
COPY migrations migrations
RUN uv sync --locked --no-default-groups --no-editable

FROM python:3.15-slim
RUN useradd --uid 10001 --create-home simfuse \
    && install --directory --owner simfuse --mode 700 /data /storage /var/cache/simfuse
COPY --from=build /opt/simfuse /opt/simfuse
ENV PATH=/opt/simfuse/bin:$PATH SIMFUSE_DATA=/data NUMBA_CACHE_DIR=/var/cache/simfuse
USER 10001
WORKDIR /data
# Kernels are compiled for the CPU that builds the image. Another CPU compiles its own at start.
RUN python -c "from simfuse.core.library.warmup import warm_up; warm_up()"
VOLUME /data
EXPOSE 8000
CMD ["simfuse", "serve", "--host", "0.0.0.0"]
