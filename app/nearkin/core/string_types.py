"""Pydantic string types for user-entered text, with length limits and no control characters."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints


def _validate_printable(text: str) -> str:
    if not all(character.isprintable() or character in "\r\n\t\u00a0" for character in text):
        raise ValueError("it holds a control character")
    return text


SingleLineText = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=200), AfterValidator(_validate_printable)
]
NameText = Annotated[SingleLineText, StringConstraints(min_length=1)]
MultilineText = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=4000), AfterValidator(_validate_printable)
]
