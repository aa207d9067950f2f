"""Models of accounts, their credentials and their single sign-on identities."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from nearkin.db.models.base import Base, get_utc_now


class Role(StrEnum):
    """The set of permissions that an account has."""

    admin = "admin"
    clinician = "clinician"
    client = "client"


class Account(Base):
    """A person or client program. Accounts are disabled, never deleted."""

    __tablename__ = "accounts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    normalized_name: Mapped[str] = mapped_column("folded_name", unique=True)
    role: Mapped[Role]
    password_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class CredentialKind(StrEnum):
    """The purpose of a credential, stored by name."""

    session = "session"
    token = "token"
    password_link = "password_link"
    sign_in_link = "sign_in_link"


class Credential(Base):
    """A random secret that authenticates an account. Only its hash is stored."""

    __tablename__ = "credentials"

    id: Mapped[int] = mapped_column(primary_key=True)
    secret_hash: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[CredentialKind]
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    label: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    expires_at: Mapped[datetime | None]


class SignInAttempt(Base):
    """A recent password attempt that has not succeeded, kept for rate limiting."""

    __tablename__ = "sign_in_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name_hash: Mapped[str] = mapped_column(index=True)
    attempted_at: Mapped[datetime] = mapped_column("made_at", default=get_utc_now)


class OidcIdentity(Base):
    """An account's subject at an OpenID Connect provider. Unlike a name, a subject is never reassigned."""

    __tablename__ = "identities"

    issuer: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
