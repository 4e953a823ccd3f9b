FROM python:3.11-slim AS build
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source

# Dependencies come first, so that a change to the source does not reinstall them.
COPY requirements.txt .
RUN python -m venv --without-pip /opt/dharma \
    && pip --python /opt/dharma/bin/python install --only-binary :all: --no-deps -r requirements.txt

COPY . .
RUN pip wheel --no-deps --wheel-dir dist . \
    && pip --python /opt/dharma/bin/python install --no-deps dist/*.whl \
    && pip --python /opt/dharma/bin/python check


FROM python:3.11-slim
RUN groupadd --gid 10001 dharma \
    && useradd --uid 10001 --gid 10001 --home-dir /data --no-create-home --no-log-init dharma \
    && install --directory --owner 10001 --group 10001 --mode 0700 /data
COPY --from=build /opt/dharma /opt/dharma
ENV PATH=/opt/dharma/bin:$PATH DHARMA_DATA_DIR=/data DHARMA_HOST=0.0.0.0 DHARMA_PORT=8080 \
    PYTHONUNBUFFERED=1

# Kubernetes can tell that a user is not root only from a number.
USER 10001:10001
VOLUME /data
EXPOSE 8080

# Unlike urllib, http.client ignores proxy variables.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['DHARMA_PORT']), timeout=3); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]

# On SIGTERM, open calls get DHARMA_SHUTDOWN_SECONDS (600) to end, but Docker kills after 10.
# Give `docker run` a longer --stop-timeout.
ENTRYPOINT ["dharma-gateway"]
CMD ["serve"]
