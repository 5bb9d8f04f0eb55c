"""Settings, read from `COLPO_*` environment variables."""

import os
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import quote

from platformdirs import user_data_path
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from colpo.domain.errors import ColpoError
from colpo.domain.panels import Panel, read_panel
from colpo.domain.rules import DEFAULT_RISK_THRESHOLD


class Environment(BaseSettings):
    """The base of every group of settings."""

    model_config = SettingsConfigDict(env_prefix="COLPO_", env_ignore_empty=True, frozen=True)

    @classmethod
    def load(cls) -> Self:
        try:
            # A file there, such as `colpo_database_url`, stands for the variable of its name.
            return cls(_secrets_dir=os.environ.get("COLPO_SECRETS_DIR") or None)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
            name = f"COLPO_{fault['loc'][0]}: ".upper() if fault["loc"] else ""
            raise ColpoError(name + fault["msg"]) from None


class Settings(Environment):
    """What every program shares."""

    data_dir: Path = Field(default_factory=lambda: user_data_path("colpo"))
    redis_url: str | None = Field(default=None, repr=False)
    database_url: str | None = Field(default=None, repr=False)
    panel: str = "all"
    risk_threshold: float = Field(default=DEFAULT_RISK_THRESHOLD, gt=0, lt=1)
    deadline_days: float = Field(default=14, gt=0, le=3650)
    retention_days: float = Field(default=7, gt=0, le=3650)

    @field_validator("data_dir")
    @classmethod
    def _in_full(cls, folder: Path) -> Path:
        """systemd and `.env` files pass `~` on as it is."""
        return folder.expanduser().absolute()

    @cached_property
    def required_panel(self) -> Panel:
        return read_panel(self.panel)

    @property
    def embedded_database(self) -> Path:
        return self.data_dir / "colpo.sqlite"

    @property
    def embedded_redis_url_file(self) -> Path:
        """Where `colpo up` leaves its server's address for other terminals."""
        return self.data_dir / "redis-url"

    def database_address(self) -> str:
        return self.database_url or f"sqlite:///{quote(str(self.embedded_database))}"

    def redis_address(self) -> str:
        if self.redis_url:
            return self.redis_url
        if not self.embedded_redis_url_file.exists():
            raise ColpoError("no Redis to use: start `colpo up`, or set COLPO_REDIS_URL")
        return self.embedded_redis_url_file.read_text().strip()
