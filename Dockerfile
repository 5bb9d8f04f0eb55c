FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY shared shared
COPY services services
COPY migrations migrations
RUN python -m venv /opt/colpo && /opt/colpo/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home colpo \
    && install -d -o colpo -g colpo -m 700 /data \
    && install -d -o colpo -g colpo -m 755 /run/colpo
COPY --from=build /opt/colpo /opt/colpo
ENV PATH=/opt/colpo/bin:$PATH
USER 10001
WORKDIR /data
CMD ["colpo", "--help"]
