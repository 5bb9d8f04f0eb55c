"""One-time sign-in links."""

import getpass
import re
from contextlib import suppress
from datetime import timedelta

from colpo.domain.errors import ColpoError
from colpo.store.accounts import Credential, Role, add_account, issue, withdraw_all
from colpo.store.database import Database
from colpo_services.web.settings import WebSettings

LINK_HOURS = 12


def sign_in_link(database: Database, name: str | None = None) -> str:
    """A link that signs the account in once, and replaces its earlier ones.

    With no name it is for whoever runs this process. They can read the database anyway, and get a
    QA account under their login name if they have none.
    """
    with database.write() as connection:
        if name is None:
            name = _login_name()
            with suppress(ColpoError):  # The account exists.
                add_account(connection, name, Role.QA)
        withdraw_all(connection, name, Credential.LINK)
        secret = issue(connection, name, Credential.LINK, timedelta(hours=LINK_HOURS))
    return f"{WebSettings.load().url}/sign-in?link={secret}"


def _login_name() -> str:
    try:
        return re.sub(r"[^\w.@-]", "_", getpass.getuser())
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"
