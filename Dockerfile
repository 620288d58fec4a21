# Any image with Python 3.11 or newer and pip. docs/containers.md shows the uses.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /src/
COPY stub /src/stub
RUN python3 -m venv --without-pip /opt/trapline \
    && python3 -m pip --python /opt/trapline/bin/python install --no-cache-dir /src

FROM ${BASE}
COPY --from=build /opt/trapline /opt/trapline
EXPOSE 1234
# Connections to a published port come from the gateway; those from other containers do not.
# A flag, unlike TRAPLINE_ALLOW, also narrows 0.0.0.0:PORT, and the program does not inherit it.
ENTRYPOINT ["/opt/trapline/bin/trapline", "--allow", "gateway"]
CMD ["--help"]
