ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/classifyd
ARG LOCK=requirements/runtime.lock
COPY ${LOCK} /src/requirements.lock
RUN /opt/classifyd/bin/pip install --no-cache-dir --no-deps --requirement /src/requirements.lock
COPY pyproject.toml README.md /src/
COPY app /src/app
COPY classifyd /src/classifyd
RUN /opt/classifyd/bin/pip install --no-cache-dir --no-deps /src \
    && /opt/classifyd/bin/pip uninstall --yes pip setuptools \
    && cd /opt/classifyd/lib/python3*/site-packages \
    && rm -r pyarrow/include && find numpy scipy pyarrow -name tests -prune -exec rm -r {} +

FROM ${BASE}
RUN useradd --uid 10001 classifyd && install --directory --owner classifyd /data
COPY --from=build /opt/classifyd /opt/classifyd
# SQLite sorts large results in TMPDIR, which must be writable under a read-only root too.
ENV PATH=/opt/classifyd/bin:$PATH CLASSIFYD_DATA_DIR=/data TMPDIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=10s \
    CMD ["python3", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health/ready')"]
ENTRYPOINT ["classifyd"]
CMD ["serve", "--host", "0.0.0.0"]
