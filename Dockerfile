FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY policies policies
COPY proxy proxy
RUN python -m venv /opt/mayday \
    && /opt/mayday/bin/pip install --no-cache-dir -c constraints.txt '.[aws,otel]'
RUN TIKTOKEN_CACHE_DIR=/opt/mayday/tiktoken /opt/mayday/bin/python -c \
    "import tiktoken; from proxy.metering.tokens import VOCABULARY; tiktoken.get_encoding(VOCABULARY)"

FROM python:3.11-slim
RUN groupadd --gid 10001 mayday \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /data mayday \
    && install -d -o 10001 -g 10001 -m 0700 /data
COPY --from=build /opt/mayday /opt/mayday
COPY deploy/image/probe.py /opt/mayday/probe.py
COPY deploy/image/policy.yaml /etc/mayday/policy.yaml
ENV PATH=/opt/mayday/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TIKTOKEN_CACHE_DIR=/opt/mayday/tiktoken \
    MAYDAY_POLICY=/etc/mayday/policy.yaml
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8787 8788
HEALTHCHECK --interval=10s --timeout=5s --start-period=15s \
    CMD ["python", "/opt/mayday/probe.py", "/healthz", "8787", "8788"]
ENTRYPOINT ["mayday"]
CMD ["serve"]
