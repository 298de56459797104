# Answers from an export that is mounted at /model. It has no torch, Beam or Java.
# Build it from the repository's root: docker build -f infra/light/Dockerfile -t srda-light .
FROM python:3.11-slim-bookworm

# Only the modules that the server imports are compiled, which saves about 80 MB.
RUN --mount=target=/src pip install --no-cache-dir --no-compile /src/infra/light \
 && python -c "import srda.cli, srda.model, srda.serving.server" \
 && useradd --create-home --uid 1000 srda

USER 1000
EXPOSE 8000
ENTRYPOINT ["srda"]
CMD ["serve", "--read-only", "--model", "/model", "--host", "0.0.0.0"]
