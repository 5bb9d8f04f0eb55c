"""The gateway's settings. It starts with none of them."""

from pathlib import Path
from typing import Annotated

from pydantic import AnyUrl, Field, FilePath, HttpUrl, UrlConstraints, field_validator

from colpo.settings import Environment

_Port = Annotated[int, Field(ge=1, le=65535)]
_Seconds = Annotated[float, Field(gt=0, le=3600)]
_MllpUrl = Annotated[AnyUrl, UrlConstraints(allowed_schemes=["mllp", "mllps"], host_required=True)]


class GatewaySettings(Environment):
    gateway_host: str = "127.0.0.1"
    mllp_port: _Port = 2575
    gateway_port: _Port = 2576
    gateway_certificate: FilePath | None = None
    gateway_key: FilePath | None = None
    mllp_client_ca: FilePath | None = None
    gateway_connections: int = Field(default=128, ge=1, le=4096)
    gateway_stall_seconds: _Seconds = 30

    inbox: Path | None = None
    inbox_settle_seconds: _Seconds = 3

    deliver_hl7: _MllpUrl | None = None
    deliver_hl7_application: str = ""
    deliver_hl7_facility: str = ""
    deliver_hl7_mapping: str | None = None
    deliver_fhir: HttpUrl | None = Field(default=None, repr=False)
    deliver_fhir_token: str | None = Field(default=None, repr=False, pattern=r"^[!-~]+$")
    deliver_fhir_mapping: str | None = None
    deliver_ca: FilePath | None = None
    deliver_certificate: FilePath | None = None
    deliver_key: FilePath | None = None
    deliver_timeout_seconds: _Seconds = 20

    @field_validator("deliver_hl7")
    @classmethod
    def _has_a_port(cls, url: AnyUrl | None) -> AnyUrl | None:
        if url and not url.port:
            raise ValueError("give the port too, as in mllp://HOST:PORT")
        return url

    def inbox_in(self, data_dir: Path) -> Path:
        return self.inbox or data_dir / "inbox"
