# Build from the top of the checkout: docker build -f deploy/Dockerfile -t agentmesh .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md /source/
COPY agentmesh /source/agentmesh
COPY connectors /source/connectors
RUN python -m venv /opt/agentmesh && /opt/agentmesh/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=nats:2 /nats-server /usr/local/bin/nats-server
COPY --from=build /opt/agentmesh /opt/agentmesh
RUN useradd --create-home --uid 1000 agentmesh \
    && install -d -o agentmesh -g agentmesh -m 700 /mesh/.agentmesh
ENV PATH=/opt/agentmesh/bin:$PATH
USER agentmesh
WORKDIR /mesh
VOLUME /mesh/.agentmesh
ENTRYPOINT ["agentmesh"]
CMD ["up", "mesh.toml"]
