"""The base class of records whose identifiers differ from their stored keys."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class StoredRecord(BaseModel):
    """A model whose field aliases are the released keys. Code uses the field names, and every dump the aliases."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with `update`. Raise KeyError for a key that is no field name, which pydantic would ignore."""
        if unknown_names := set(update or ()) - type(self).model_fields.keys():
            raise KeyError(f"{type(self).__name__} has no field {min(unknown_names)!r}")
        return super().model_copy(update=update, deep=deep)
