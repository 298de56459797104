# srda with Java, for every role: worker pool, learner, embed process and server.
# Build it from the repository's root: docker build -f infra/Dockerfile -t srda .
FROM python:3.11-slim-bookworm

RUN apt-get update \
 && apt-get install -y --no-install-recommends openjdk-17-jre-headless \
 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY schemas /src/schemas
COPY producers /src/producers
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir /src && useradd --create-home --uid 1000 srda

USER 1000
# Download and compile the backbone now, so that a new worker is ready in seconds.
ARG BACKBONE=fast
RUN python -c "import srda; srda.Model('/tmp/warm', backbone='${BACKBONE}').embedder.engine" \
 && rm -r /tmp/warm
# Beam's runner for this version of Flink, which the learner uploads to the cluster.
ARG FLINK=2.2
RUN python -c "from srda.hosts.beam.flink_jar import runner_jar; runner_jar('${FLINK}')"

ENTRYPOINT ["srda"]
CMD ["worker"]
