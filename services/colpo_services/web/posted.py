"""What a form or an API call sends."""

from pydantic import BaseModel, ConfigDict, model_validator


class Posted(BaseModel):
    """An unknown field is refused: a mistyped `status` or `patient_id` would change the meaning."""

    model_config = ConfigDict(str_strip_whitespace=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_token(cls, sent: object) -> object:
        """The guard has checked it."""
        if isinstance(sent, dict):
            return {name: value for name, value in sent.items() if name != "form_token"}
        return sent
