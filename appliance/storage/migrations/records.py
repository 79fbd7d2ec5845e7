"""Identify the format of a round's record."""

from pydantic import BaseModel


def migrate_format_key[Record: BaseModel](record: Record) -> Record:
    """Return the parsed `record` with its true format. Format 1 stored no `format` key."""
    return record if "format" in record.model_fields_set else record.model_copy(update={"format": 1})
