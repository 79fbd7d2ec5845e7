"""Migrations of the language data that earlier releases stored in bundles."""

from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field


class _StoredPack(BaseModel):
    """Bundle format 1 stored the whole pack, with the taught names under `naming`."""

    model_config = ConfigDict(extra="allow")

    taught: list[Annotated[str, Field(min_length=1)]] = Field(
        default=[], validation_alias=AliasChoices("taught", AliasPath("naming", "taught"))
    )


def migrate_stored_pack(pack_json: bytes) -> dict[str, Any]:
    """Return the tables of a bundle's `pack_json`, of any format, with `taught` at the top level."""
    return _StoredPack.model_validate_json(pack_json).model_dump()
