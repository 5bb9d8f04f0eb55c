"""Signing in and out, and one's own password."""

import logging
from typing import Annotated

from fastapi import APIRouter, Form, Response

from colpo.domain.errors import ColpoError
from colpo.store import account_passwords as passwords
from colpo.store.accounts import Account, Credential, Role, holder_of, withdraw
from colpo.store.web_writing import write_promptly
from colpo_services.web.visit import Visit, Visitor, redirect

logger = logging.getLogger(__name__)
router = APIRouter()

Field = Annotated[str, Form()]


@router.get("/sign-in")
def sign_in_page(visit: Visitor, link: str | None = None, next: str = "/") -> Response:
    if link is None or visit.request.method == "HEAD":  # A link checker must not use it up.
        return _form(visit, next)
    with write_promptly(visit.database) as connection:
        holder = holder_of(connection, link, Credential.LINK)
        first_use = holder is not None and withdraw(connection, link)
    if holder and first_use:
        return _enter(visit, holder.account, next)
    if visit.site.sessions.account(visit.request):
        return redirect(next)
    return _form(visit, next, 401, "This link is used or expired: `colpo user link` makes another")


@router.post("/sign-in")
def sign_in(visit: Visitor, name: Field = "", password: Field = "", next: Field = "/") -> Response:
    try:
        account = passwords.password_holder(visit.database, name, password, visit.address)
    except passwords.TooManyAttempts as error:
        return _form(visit, next, 429, str(error), name)
    if account is None:
        logger.warning("a sign-in failed")
        return _form(visit, next, 401, "The name or the password is wrong", name)
    return _enter(visit, account, next)


@router.post("/sign-out")
def sign_out(visit: Visitor) -> Response:
    response = redirect("/sign-in", "signed-out")
    visit.site.sessions.end(visit.request, response)
    return response


@router.get("/account")
def account_page(visit: Visitor) -> Response:
    return _account(visit)


@router.post("/account")
def change_password(
    visit: Visitor, current: Field = "", password: Field = "", again: Field = ""
) -> Response:
    try:
        if password != again:
            raise ColpoError("the two new passwords differ")
        _confirm(visit, current)
        password_hash = passwords.hash_password(password)
    except ColpoError as error:
        return _account(visit, str(error))
    with write_promptly(visit.database) as connection:
        passwords.set_password(connection, visit.name, password_hash)
    response = redirect("/account", "password")
    visit.site.sessions.start(visit.request, response, visit.name)
    return response


def _enter(visit: Visit, account: Account, wanted: str) -> Response:
    if account.role is Role.SENDER:
        return _form(visit, wanted, 403, "A sender's account cannot sign in")
    response = redirect(wanted)
    visit.site.sessions.start(visit.request, response, account.name)
    visit.account = account
    visit.log("sign in", "session")
    return response


def _form(
    visit: Visit, wanted: str, status: int = 200, error: str | None = None, name: str = ""
) -> Response:
    response = visit.page("sign_in", status, next=wanted, error=error, name=name)
    visit.site.sessions.remember(visit.request, response)
    return response


def _account(visit: Visit, error: str | None = None) -> Response:
    context = {"has_password": _has_password(visit), "shortest": passwords.MIN_LENGTH}
    return visit.page("account", 400 if error else 200, error=error, **context)


def _confirm(visit: Visit, current: str) -> None:
    if _has_password(visit) and not passwords.password_holder(
        visit.database, visit.name, current, visit.address
    ):
        raise ColpoError("the current password is wrong")


def _has_password(visit: Visit) -> bool:
    with visit.database.read() as connection:
        return passwords.has_password(connection, visit.name)
